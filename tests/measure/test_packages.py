"""Which packages a case is found to use."""

import pytest

from kernelgate.records.files import read_run
from kernelgate.records.store import Store
from tests.runner.wheels import Wheels
from tests.support import bare_environment, command

PACKAGES = {
    "outer": "def double(x):\n    import inner\n    return inner.double(x)\n",
    "inner": "def double(x):\n    return x + x\n",
    "constants": "TWO = 2\n",
    "functions": "import torch\nclass Double(torch.autograd.Function):\n"
    "    forward = staticmethod(lambda ctx, x: x + x)\n",
    "unused": "",
    "watcher": "import gc\ngc.callbacks.append(lambda phase, details: None)\n",
}
CASES = """
import torch, constants, functions, outer, unused, watcher
from kernelgate.measure import Case, Tolerance

def case(id, kernel, reference=lambda x: x + x):
    arguments = lambda make: [make.normal((64,), torch.float32)]
    outputs = Tolerance(rtol=1e-3, atol=1e-3)
    return Case(id=id, arguments=arguments, kernel=kernel, reference=reference, outputs=outputs,
                interpretable=True)

CASES = [
    case("through another", lambda x: outer.double(x)),
    case("unchecked", lambda x: outer.double(x), None),
    case("by name alone", lambda x: x * constants.TWO),
    case("wrong", lambda x: x * constants.TWO + 1),
    case("in the reference", lambda x: 2 * x, outer.double),
    case("autograd function", functions.Double.apply),
    case("much garbage", lambda x: [[] for _ in range(50_000)] and 2 * x),
    case("none", lambda x: 2 * x),
]
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    top = tmp_path_factory.mktemp("packages")
    wheels, project = Wheels(top / "wheels"), top / "project"
    for name, source in PACKAGES.items():
        wheels.add(name, "1.5", source)
        site = wheels.unpack(name, "1.5", project / ".venv/site-packages")
    (project / "cases.py").write_text(CASES)
    command(
        "bench", "cases.py", cwd=project, PYTHONPATH=f"{site}:{bare_environment()['PYTHONPATH']}"
    )
    (path,) = Store(project / ".kernelgate").run_paths()
    return {case.id: case for case in read_run(path).cases}


@pytest.mark.parametrize(
    ("case", "names"),
    [
        ("through another", {"outer", "inner"}),
        ("unchecked", {"outer", "inner"}),
        ("by name alone", {"constants"}),
        ("wrong", {"constants"}),
        ("in the reference", {"outer", "inner"}),
        ("autograd function", {"functions"}),
        ("much garbage", set()),
        ("none", set()),
    ],
)
def test_a_case_records_the_packages_that_it_used(results, case, names):
    versions = {name: package.version for name, package in results[case].packages.items()}
    assert versions == dict.fromkeys(names, "1.5")


def test_an_autograd_function_has_its_classes_source(results):
    found = results["autograd function"]
    assert found.source_digest
    assert found.source_files["functions.py"].definitions.startswith("Double:")
