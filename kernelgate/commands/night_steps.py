"""What a night does on a card or in each of its jobs on Slurm."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from msgspec.structs import replace

from kernelgate.commands.context import choice_of, project_settings
from kernelgate.commands.measuring import measure_then_retry
from kernelgate.commands.options import Options
from kernelgate.commands.work_tree import build_and_judge
from kernelgate.console import printable
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status, Step
from kernelgate.privacy import publishable
from kernelgate.project import project_root
from kernelgate.records.schema import Device, NightStep, Run
from kernelgate.records.store import Store
from kernelgate.report.builds import build_as_step
from kernelgate.report.sentences import each_in_words
from kernelgate.runner.bench import ALL_CASES
from kernelgate.runner.choice import require_gpu
from kernelgate.runner.worker.process import Worker

# Of a step in the run, which is kept for good. The reports have it whole.
_MOST_DETAILS, _MOST_DETAIL_CHARACTERS = 10, 500


def run_steps(options: Options, tests_file: Path, build_file: Path | None = None) -> list[Step]:
    """Run the steps that were asked for. Each runs whatever the other finds."""
    device, steps = _find_gpu(options), []
    if options.build:
        steps.append(_build(options, device, build_file))
    if options.test:
        steps.append(_test(tests_file))
    return steps


def measure_night(
    worker: Worker, options: Options, store: Store, steps: list[Step], share: slice = ALL_CASES
) -> Iterator[Run]:
    """Give the runs of `measure_then_retry`, with the night's steps in them."""
    for run in measure_then_retry(worker, options, store, share):
        if not run.device.is_gpu:
            raise CannotJudge("the GPU was lost during the night")
        yield with_steps(run, steps)


def with_steps(run: Run, steps: list[Step]) -> Run:
    return replace(run, steps=list(map(_stored_step, steps)))


def _stored_step(step: Step) -> NightStep:
    lines = each_in_words(step.details[:_MOST_DETAILS])
    details = [printable(line[:_MOST_DETAIL_CHARACTERS]) for line in lines]
    if others := len(step.details) - len(details):
        details.append(f"and {others} more, in the night's reports")
    return NightStep(name=step.name, status=step.status.value, details=tuple(details))


def _find_gpu(options: Options) -> Device:
    with Worker(project_settings().case_timeout_s) as worker:
        choice_of(options).list_path(worker)  # better to fail now than after the tests
        require_gpu(worker, "nightly needs a GPU")
        return worker.rig.device


def _build(options: Options, device: Device, file: Path | None) -> Step:
    try:
        # Pull requests build for the other architectures.
        return build_as_step(build_and_judge(options, [device.arch], file))
    except Exception as error:  # a compiler that dies must not cost the night's measurements
        return Step("build", Status.UNJUDGED, (str(error),))


def _test(results: Path) -> Step:
    command = [sys.executable, "-m", "pytest", f"--junitxml={results.resolve()}"]
    # Through this process, so that a closed pipe cannot fail the tests.
    with subprocess.Popen(
        command,
        cwd=project_root(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as pytest:
        sys.stdout.writelines(pytest.stdout or ())
    _make_publishable(results)
    code = pytest.returncode
    if code == 0:
        return Step("tests", Status.PASSED)
    # pytest's own codes above 1 say that it could not run them.
    status = Status.UNJUDGED if code > 1 else Status.FAILED
    return Step("tests", status, (f"pytest exited with {code}; see {results.name}",))


def _make_publishable(results: Path) -> None:
    """pytest's tracebacks show paths and values, and this file is uploaded with the reports."""
    with suppress(OSError, ElementTree.ParseError):  # pytest did not get as far as writing it
        tree = ElementTree.parse(results)
        for element in tree.iter():
            element.text = element.text and publishable(element.text)
            element.attrib = {name: publishable(text) for name, text in element.attrib.items()}
        tree.write(results, "utf-8", xml_declaration=True)
