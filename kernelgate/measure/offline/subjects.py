"""What a build calls: each declared case's kernel on meta tensors, or each plain test."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from kernelgate.file_kinds import holds_tests
from kernelgate.measure.adapters.project_tests import ProjectTests
from kernelgate.measure.cases.arguments import make_arguments
from kernelgate.measure.cases.calls import bind, explaining_misfits
from kernelgate.measure.cases.case import Case
from kernelgate.measure.cases.discovery import load_suite
from kernelgate.measure.cases.tensors import TensorFactory
from kernelgate.measure.offline.absent_card import pretending_to_be_available
from kernelgate.records.schema import CompiledKernel

_Launched = list[CompiledKernel]


class Subject(NamedTuple):
    id: str
    source: Path
    launch: Callable[[_Launched], None]  # leaves in the list what counts of its launches


class EndedEarly(Exception):
    """A plain test stopped, as it may on tensors without values. Its earlier launches count."""


@contextmanager
def subjects_in(path: Path) -> Iterator[list[Subject]]:
    if not holds_tests(path):
        files = load_suite(path).files.items()
        yield [Subject(x.id, file, partial(_launch_case, x)) for file, own in files for x in own]
        return
    with pretending_to_be_available(), closing(ProjectTests(torch.device("meta"))) as tests:
        yield [
            Subject(entry.id, entry.source, partial(_launch_test, tests, entry.id))
            for entry in tests.entries_in(path)
            if entry.is_plain_test
        ]


def _launch_case(case: Case, launched: _Launched) -> None:
    launched.clear()
    arguments = make_arguments(case, TensorFactory("meta", guarded=False))
    with explaining_misfits("kernel", arguments):
        call = bind(case.kernel, arguments)
        launched.clear()
        call()


def _launch_test(tests: ProjectTests, test_id: str, launched: _Launched) -> None:
    from triton import TritonError

    launched.clear()
    with tests.comparisons_of(test_id).passing():
        errors = tests.session_of(test_id).run(test_id).errors
    launched[:] = dict.fromkeys(launched)
    if errors and isinstance(errors[0], TritonError):
        raise errors[0]
    if errors:
        raise EndedEarly(f"{type(errors[0]).__name__}: {errors[0]}")
