import fnmatch
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate.cli import main
from kernelgate.patterns import matches
from tests.support import result


@pytest.fixture
def gate(measure, tmp_path):
    """Three cases that are each 3% slower, and one with 3% more error."""
    times = {"norm[a]": 20.0, "norm[b]": 20.0, "short": 2.0}
    before = measure(*(result(name, us, us) for name, us in times.items()), result("rough"))
    slower = (result(name, 1.03 * us, us) for name, us in times.items())
    measure(*slower, result("rough", error=1.03e-3))

    def with_settings(text):
        (tmp_path / "pyproject.toml").write_text(text)
        if main(["gate", "--baseline", before, "--json=r.json"]) == 2:
            return None
        cases = json.loads((tmp_path / "r.json").read_text())["cases"]
        return {case["id"] for case in cases if case["verdict"] != "pass"}

    return with_settings


@pytest.mark.parametrize(
    ("text", "failing"),
    [
        ("[project]\nname = 'mine'", {"norm[a]", "norm[b]", "rough"}),
        ("[tool.kernelgate]\ntime_threshold = 0.05\nerror_threshold = 0.05", set()),
        ("[tool.kernelgate]\nshort_case_us = 1", {"norm[a]", "norm[b]", "short", "rough"}),
        ("[tool.kernelgate.overrides.'norm[a]']\ntime_threshold = 0.05", {"norm[b]", "rough"}),
        (
            "[tool.kernelgate.overrides]\n'*' = {time_threshold = 0.05, error_threshold = 0.05}\n"
            "'sh*' = {time_threshold = 0.01}",
            {"short"},
        ),
    ],
)
def test_defaults_and_overrides(gate, text, failing):
    assert gate(text) == failing


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[tool.kernelgate]\ntime_treshold = 0.05", "unknown field `time_treshold`"),
        ("[tool.kernelgate]\ntime_threshold = 3", "0.03 is 3%"),
        ("[tool.kernelgate]\ntime_threshold = '3%'", "0.03 is 3%"),
        ("[tool.kernelgate]\ntime_threshold = nan", "time_threshold"),
        ("[tool.kernelgate.overrides.a]\nthreshold = 0.1", "unknown field `threshold`"),
        ("[tool.kernelgate", "not valid TOML"),
        ("tool = 1", "Expected `object`"),
    ],
)
def test_a_bad_setting_is_refused_with_the_file_and_the_cause(gate, text, cause, capsys):
    assert gate(text) is None
    error = capsys.readouterr().err
    assert ("pyproject.toml" in error, cause in error, "Traceback" in error) == (True, True, False)


def test_an_override_that_matches_nothing_is_pointed_out(gate, capsys):
    gate("[tool.kernelgate.overrides.nrom]\ntime_threshold = 0.01")
    assert "'nrom' in pyproject.toml matches no case" in capsys.readouterr().out


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(pattern=st.text("ab.*", max_size=6), case_id=st.text("ab.", max_size=6))
def test_a_star_matches_as_in_the_shell(pattern, case_id):
    assert matches(pattern, case_id) == fnmatch.fnmatchcase(case_id, pattern)
