import pytest

from kernelgate.records.files import read_run, to_json
from tests.support import precision, result, run


@pytest.mark.parametrize(
    ("max_rel", "counts"),
    [(0.01, (0, 0)), (0.5, (None, 0)), (1.0, (None, None)), (None, (None, None))],
)
def test_counts_that_the_first_release_lacked_follow_from_the_largest_error(
    max_rel, counts, tmp_path
):
    old = precision(max_rel=max_rel, lost=None, flushed=None)
    (tmp_path / "run.json").write_text(to_json(run(result(outputs={"out": old}))))
    read = read_run(tmp_path / "run.json").cases[0].outputs["out"]
    assert (read.lost, read.flushed) == counts
