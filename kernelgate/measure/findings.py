"""A case's result while it is being measured, and what becomes of it if a step fails."""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from kernelgate.errors import CannotJudge
from kernelgate.measure.cases.case import Misdeclared
from kernelgate.measure.cases.discovery import USER_CODE_FAILURES
from kernelgate.measure.tracebacks import short_traceback
from kernelgate.records.messages import Entry, Measurement, storable
from kernelgate.records.schema import CaseResult, Outcome


class Wrong(Exception):
    """Its arguments are the problems that a check found."""


@dataclass
class Findings:
    result: CaseResult
    samples: list[float] = field(default_factory=list)  # seconds
    _awaited: dict[str, Callable[[], object]] = field(default_factory=dict)

    def add(self, **fields: Any) -> None:
        self.result = replace(self.result, **fields)

    def add_later(self, **fields: Callable[[], object]) -> None:
        """Each function waits for a value that another thread is finding."""
        self._awaited |= fields

    def wait(self) -> None:
        self.add(**{name: value() for name, value in self._awaited.items()})
        self._awaited.clear()

    def failed(self, outcome: Outcome, message: str) -> Measurement:
        self.wait()
        return Measurement(replace(self.result, outcome=outcome, message=storable(message)))


def attempt(entry: Entry, steps: Callable[[Findings], None]) -> Measurement:
    """Run the steps. A failed result keeps what they had found until then."""
    findings = Findings(entry.result_so_far())
    try:
        steps(findings)
    except Wrong as wrong:
        return findings.failed("wrong", "; ".join(wrong.args))
    except Misdeclared as mistake:
        return findings.failed("misdeclared", str(mistake))
    except CannotJudge:
        raise
    except USER_CODE_FAILURES as error:
        print(short_traceback(error), end="", file=sys.stderr)
        return findings.failed("crashed", "".join(traceback.format_exception_only(error)).strip())
    findings.wait()
    return Measurement(findings.result, findings.samples)
