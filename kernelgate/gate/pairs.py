"""What changed between two measurements of a case, besides its time and error."""

from dataclasses import dataclass

from kernelgate.records.schema import Acceptance, CaseResult, Launch, Precision, Retrial, Run
from kernelgate.records.toolchains import Toolchain, toolchain_of

_TOOLS = {"torch": "torch", "triton": "Triton", "runtime": "runtime", "driver": "driver"}
_HOST_TOOLS = {"python": "Python"}
_RESOURCES = {
    "registers": "registers",
    "spill_bytes": "spilled bytes",
    "shared_bytes": "shared bytes",
}
# NVML's bits. The rest say that the card is idle, or are for displays.
_THROTTLE_REASONS = {
    0x02: "application clocks",
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x10: "sync boost",
    0x20: "thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
    0x200: "board limit",
    0x400: "reliability limit",
}


@dataclass(frozen=True)
class Pair:
    """A case now and before, each with the record of where it was measured."""

    now: CaseResult
    before: CaseResult
    run: Run
    origin: Acceptance | Run

    @property
    def origin_run_id(self) -> str:
        return self.origin.run_id if isinstance(self.origin, Acceptance) else self.origin.id

    @property
    def retrial(self) -> Retrial | None:
        """The run's, if it was against this very baseline."""
        retrial = self.run.retrials.get(self.now.id)
        if retrial and retrial.baseline_run_id == self.origin_run_id:
            return retrial if retrial.obstacle or (retrial.time and retrial.baseline_time) else None
        return None

    @property
    def cards(self) -> tuple[str, str]:
        """Before and now. Each is empty if its record does not name it."""
        return self.before.card_id or self.origin.card_id, self.now.card_id or self.run.card_id

    @property
    def on_same_card(self) -> bool:
        return all(self.cards) and len(set(self.cards)) == 1

    @property
    def on_another_card(self) -> bool:
        """Neither this nor `on_same_card` holds if a record does not name its card."""
        return all(self.cards) and not self.on_same_card

    @property
    def on_another_toolchain(self) -> bool:
        """Of those that each have a baseline. `toolchain_changes` lists smaller changes too."""
        before = Toolchain.of(self.run.device, self.origin.versions)
        return toolchain_of(self.run).differs_from(before)

    @property
    def has_same_work(self) -> bool:
        """The device is known to have been given the very same code, grids and arguments."""
        now, before = (one.work_digest or one.native_digest for one in (self.now, self.before))
        return bool(now) and now == before

    @property
    def has_other_code(self) -> bool:
        """Or may have: where the records cannot tell, any edit to its files counts."""
        changed = self.code_changed
        return self.now.source_digest != self.before.source_digest if changed is None else changed

    @property
    def is_unsettled(self) -> bool:
        """Its code was edited and the card is another, so their times cannot be told apart."""
        is_edited = self.now.source_digest != self.before.source_digest
        is_explained = bool(self.toolchain_changes()) and not is_edited
        return self.on_another_card and self.has_other_code and not is_explained

    @property
    def code_changed(self) -> bool | None:
        """By the most exact thing that both records hold. `None` if they cannot tell."""
        now, before = self.now, self.before
        if _launch_changes(now.launches, before.launches):
            return True
        # The work's digest covers every timed call, so it differs with their number.
        if now.rotation == before.rotation:
            if now.work_digest and before.work_digest:
                return not self.has_same_work
            is_rebuilt = _differ(now.native_digest, before.native_digest)
            if is_rebuilt or (before.work_digest and now.launches):  # it has other work now too
                return True
        if _differ(now.own_source_digest, before.own_source_digest):
            return True
        if _differ(now.source_digest, before.source_digest):
            # The kernel's own source leaves out what it reaches indirectly, such as an extension.
            return None if now.own_source_digest and before.own_source_digest else True
        is_one_commit = self.run.commit is not None and self.run.commit == self.origin.commit
        return False if is_one_commit or (now.source_digest and before.source_digest) else None

    @property
    def has_other_bits(self) -> bool:
        now, before = (
            {name: output.digest for name, output in result.outputs.items()}
            for result in (self.now, self.before)
        )
        return now != before

    def new_throttling(self) -> list[str]:
        now, before = (
            result.clocks.throttle_reasons if result.clocks else 0
            for result in (self.now, self.before)
        )
        return [name for bit, name in _THROTTLE_REASONS.items() if bit & now & ~before]

    def toolchain_changes(self) -> list[str]:
        now, before = self.run.versions, self.origin.versions
        return [
            f"{label} {before[tool]} → {now[tool]}"
            for tool, label in (_HOST_TOOLS if self.run.device.is_host else _TOOLS).items()
            if tool in now and tool in before and now[tool] != before[tool]
        ]

    def declaration_changes(self) -> list[str]:
        """These decide what passes, so they are reported even with a pass."""
        now, before = self.now, self.before
        found = ["reference"] * _differ(now.reference_digest, before.reference_digest)
        if now.bytes_moved != before.bytes_moved:
            found.append(f"bytes_moved {before.bytes_moved:,} → {now.bytes_moved:,}")
        for name, output in now.outputs.items():
            found += _tolerance_changes(name, output, before.outputs.get(name, output))
        return found

    def changes(self) -> tuple[str, ...]:
        """Only what both records hold can be compared."""
        now, before = self.now, self.before
        found = []
        if _differ(now.own_source_digest, before.own_source_digest):
            found.append("kernel source")
        elif _differ(now.source_digest, before.source_digest):
            is_known = now.own_source_digest and before.own_source_digest
            found.append("other code in its files" if is_known else "source files")
        found += [
            f"autotuned configuration of {kernel} {before.configurations[kernel]} → {chosen}"
            for kernel, chosen in now.configurations.items()
            if before.configurations.get(kernel, chosen) != chosen
        ]
        of_launches = _launch_changes(now.launches, before.launches)
        # The digest covers every timed call, and a card with another L2 is given another number.
        same_calls = now.rotation == before.rotation
        if not of_launches and same_calls and _differ(now.work_digest, before.work_digest):
            of_launches = ["launch grid or arguments"]
        is_unexplained = not (found or of_launches or self.toolchain_changes())
        if is_unexplained and same_calls and _differ(now.native_digest, before.native_digest):
            of_launches = ["binary or launches of its other kernels"]
        if before.work_digest and now.launches and not now.work_digest:
            of_launches.append("device work besides its Triton kernels")
        found += of_launches + self.toolchain_changes()
        if now.clocks and before.clocks:
            clocks = (
                ("SM", before.clocks.sm_mhz, now.clocks.sm_mhz),
                ("memory", before.clocks.memory_mhz, now.clocks.memory_mhz),
            )
            found += [f"{name} clock {old} → {new} MHz" for name, old, new in clocks if old != new]
        found += [f"throttled by {reason}" for reason in self.new_throttling()]
        if self.on_another_card:
            kind = "machine" if self.run.device.is_host else "card"
            found.append(f"{kind} {' → '.join(self.cards)}")
        return tuple(found)


def _differ(now: str, before: str) -> bool:
    return bool(now and before) and now != before


def _tolerance_changes(name: str, now: Precision, before: Precision) -> list[str]:
    new, old = ({"rtol": one.rtol, "atol": one.atol} for one in (now, before))
    if now.other_limits is not None and before.other_limits is not None:
        new, old = new | now.other_limits, old | before.other_limits
    return [
        f"{name}'s {limit} {old.get(limit, 'none')} → {new.get(limit, 'none')}"
        for limit in old | new
        if old.get(limit) != new.get(limit)
    ]


def _launch_changes(now: list[Launch], before: list[Launch]) -> list[str]:
    if not now or not before:
        return []
    names, old_names = ([launch.kernel for launch in launches] for launches in (now, before))
    if names != old_names:
        return [f"compiled code ({' + '.join(old_names)} → {' + '.join(names)})"]
    found = []
    for new, old in zip(now, before, strict=True):
        figures = [
            f"{label} {getattr(old, name)} → {getattr(new, name)}"
            for name, label in _RESOURCES.items()
            if getattr(old, name) != getattr(new, name)
        ]
        if figures or new.assembly_hash != old.assembly_hash:
            found += [f"compiled code of {new.kernel}", *figures]
    return found
