"""Error figures that are gathered piece by piece."""

import math
from collections import Counter

import torch
from torch import Tensor

from kernelgate.records.schema import LOST_ERROR


class Largest:
    """Keeps the largest hundredth of the values, which is enough for their 99th percentile."""

    def __init__(self, most_values: int) -> None:
        self._keeps, self._count = most_values // 100 + 1, 0
        self._values: list[Tensor] = []

    def add(self, values: Tensor) -> None:
        self._count += values.numel()
        self._values.append(values)
        if sum(map(len, self._values)) > 2 * self._keeps:
            self._values = [torch.cat(self._values).topk(self._keeps, sorted=False).values]

    def p99(self) -> float:
        if not self._count:
            return 0.0
        return float(torch.cat(self._values).topk(self._count // 100 + 1).values[-1])


class ErrorSums:
    """Sums of the errors of values against exact ones. With no values, every error is zero."""

    def __init__(self) -> None:
        self.count = 0
        self.max_abs = self.max_rel = 0.0
        self._sums: Counter[str] = Counter()
        self._spreads: list[tuple[int, float, float]] = []  # each piece's count, mean and variance

    def add(self, values: Tensor, exact: Tensor, error: Tensor) -> None:
        if not (count := error.numel()):
            return
        # Relative to an exact zero, an error has no size; the absolute figures still hold it.
        has_size = exact != 0
        relative = (error / exact.abs()).where(has_size, 0)
        sums = {
            "error": error.sum(),
            "squared error": error.dot(error),
            "relative": relative.sum(),
            "sized": has_size.sum(),
            "lost": (relative > LOST_ERROR).sum(),
            "squared values": values.dot(values),
            "squared exact": exact.dot(exact),
            "product": values.dot(exact),
        }
        others = [error.max(), relative.max(), error.var(correction=0)]
        most, most_relative, variance, *totals = torch.stack(
            [figure.double() for figure in (*others, *sums.values())]
        ).tolist()
        self.count += count
        self.max_abs, self.max_rel = max(self.max_abs, most), max(self.max_rel, most_relative)
        self._sums.update(dict(zip(sums, totals, strict=True)))
        self._spreads.append((count, totals[0] / count, variance))

    @property
    def mean_abs(self) -> float:
        return self._sums["error"] / max(self.count, 1)

    @property
    def std_abs(self) -> float:
        mean = self.mean_abs
        total = sum(n * (var + (own - mean) * (own - mean)) for n, own, var in self._spreads)
        return math.sqrt(total / max(self.count, 1))

    @property
    def root_mean_square(self) -> float:
        return math.sqrt(self._sums["squared error"] / max(self.count, 1))

    @property
    def mean_rel(self) -> float:
        return self._sums["relative"] / max(self._sums["sized"], 1)

    @property
    def lost(self) -> int:
        return int(self._sums["lost"])

    @property
    def rel_l2(self) -> float:
        if not self.max_abs:
            return 0.0
        exact = self._sums["squared exact"]
        return math.sqrt(self._sums["squared error"] / exact) if exact else math.inf

    @property
    def cosine(self) -> float:
        if not self.max_abs:
            return 1.0
        norms = math.sqrt(self._sums["squared values"]) * math.sqrt(self._sums["squared exact"])
        cosine = self._sums["product"] / norms if norms else math.nan
        return max(-1.0, min(cosine, 1.0)) if math.isfinite(cosine) else math.nan
