"""`kernelgate export`, as far as it can be seen without a browser."""

import json
import zlib

import pytest
from markupsafe import escape

from kernelgate.cli import main
from tests.dashboard.support import charts, marks, night, parsed, show
from tests.support import AWKWARD_TEXT, H100, H200, commit, first_baseline_path, result


@pytest.fixture(autouse=True)
def quick_bundle(monkeypatch):
    """The real one takes seconds to make, and the tests in the browser use it."""
    vl_convert = pytest.importorskip("vl_convert", reason="export needs vl-convert-python")
    monkeypatch.setattr(vl_convert, "javascript_bundle", lambda vl_version: "")


@pytest.fixture
def site(store, tmp_path):
    return tmp_path / "site"


def export(site, code=0):
    assert main(["export", str(site)]) == code
    return (site / "index.html").read_text()


def unpacked(site, file):
    return json.loads(zlib.decompress((site / file).read_bytes()))


def contents_of(site):
    (script,) = parsed((site / "index.html").read_text()).find("script")
    return json.loads(script.attributes["data-contents"])


def view_of(site, kind, name):
    views = unpacked(site, dict(contents_of(site)["cards"])[H100.label])
    return unpacked(site, views[kind][name])


def case_page(site, case_id):
    return view_of(site, "case", case_id)


def changes_page(site, number=0):
    return unpacked(site, contents_of(site)["changes"][number])["html"]


def test_it_has_the_apps_verdicts_and_charts_from_committed_runs_alone(store, local, site):
    night(store, 1, result(), reason="First")
    night(store, 2, result(us=25.0, error=0.9e-3))
    expected = [*charts(show("speed")), *charts(show("precision"))]
    night(local, 3, result(us=99.0))
    night(store, 4, result(us=99.0), commit=commit(4, dirty=True))
    page = export(site)
    assert "1 slower" in parsed(page).find("statuses")[0].text
    assert "Since 0000002 “Change 2”" in page
    exported = case_page(site, "norm")["charts"]
    assert len(exported) == 3
    for ours, apps in zip(exported, expected, strict=True):
        for layer, theirs in zip(ours["layer"], apps["layer"], strict=True):
            assert layer["encoding"] == theirs["encoding"]
            assert layer["data"]["place"] == marks(apps, layer["name"], "place")
        (points,) = (layer["data"] for layer in ours["layer"] if layer["name"] == "points")
        assert points["value"] == marks(apps, "points", "value")


def test_users_text_stays_text(store, site):
    text = f'"{AWKWARD_TEXT}</main><script>'
    night(store, 1, result(text), reason=text)
    night(store, 2, result(text, us=30.0), commit=commit(2, subject=text))
    first, table = export(site), view_of(site, "toolchain", "Triton 3.6")["html"]
    for html in (first, table, case_page(site, text)["html"]):
        assert (escape(text) in html, "<img" in html, "<script>" in html) == (True, False, False)


def test_a_later_export_replaces_only_its_own_files(store, site):
    night(store, 1, result())
    export(site)
    earlier = set(site.glob("files/*.bin"))
    for name in ("CNAME", "files/notes.bin"):
        (site / name).write_text("mine")
    night(store, 2, result(us=30.0, work_digest="other"))
    export(site)
    assert case_page(site, "norm")
    assert [path for path in earlier if path.exists()] == []
    assert [(site / name).read_text() for name in ("CNAME", "files/notes.bin")] == ["mine"] * 2


def test_its_changes_have_all_cards_newest_first(store, site):
    for number, device in ((2, H200), (3, H100)):
        night(store, 1, result(work_digest="old"), device=device)
        night(store, number, result(us=30.0, work_digest="new"), device=device)
    export(site)
    headings = [one.text for one in parsed(changes_page(site)).find("h3")]
    assert [H100.label in headings[0], H200.label in headings[1]] == [True, True]


def test_tests_are_grouped_by_file(store, site):
    night(store, 1, *(result(f"tests/{file}.py::test_{n}") for file in "ab" for n in "xy"))
    export(site)
    groups = parsed(view_of(site, "toolchain", "Triton 3.6")["html"]).find("tbody")
    assert [[cell.text for cell in group.find("th")] for group in groups] == [
        [f"tests/{file}.py", "test_x", "test_y"] for file in "ab"
    ]


def test_a_sweep_has_a_page_with_its_peers(store, site):
    night(store, 1, *(result(f"n{n}", sweep="norm", parameters={"rows": n}) for n in (1, 2)))
    export(site)
    (chart,) = view_of(site, "sweep", "norm")["charts"]
    assert "torch.compile" in chart["layer"][0]["data"]["mark"]


def test_another_page_is_never_overwritten(store, site, capsys):
    night(store, 1, result())
    site.mkdir()
    (site / "index.html").write_text("mine")
    assert (export(site, 2), "is no export" in capsys.readouterr().err) == ("mine", True)


def test_without_a_committed_run_there_is_no_site(store, local, site):
    night(local, 1, result())
    store.root.rmdir()  # so that the package's own history is at hand
    assert (main(["export", str(site)]), site.exists()) == (2, False)


def test_damage_is_on_the_site_without_this_machines_paths(store, site, tmp_path):
    night(store, 1, result(), reason="First")
    store.run_path(night(store, 1, result(), device=H200)).write_text("{")
    first_baseline_path(store, H100).write_text("{")
    page = export(site, 2)
    assert ("sm_90/nvidia-h200" in page, 'li class="passed"' in page) == (True, False)
    assert str(tmp_path) not in page + case_page(site, "norm")["html"]


def test_a_markdown_report_links_to_the_site(store, tmp_path):
    night(store, 1, result("a (b)"), reason="First")
    arguments = ["gate", str(store.run_path(night(store, 2, result("a (b)", us=30.0))))]
    settings = '[tool.kernelgate]\nsite_url = "{}"'
    (tmp_path / "pyproject.toml").write_text(settings.format("https://example.com/site/"))
    assert main([*arguments, "--markdown=report.md"]) == 1
    card = "https://example.com/site/#card=NVIDIA%20H100%2080GB%20HBM3%20%28sm_90%29"
    report = (tmp_path / "report.md").read_text()
    assert f"[Speed and precision over commits]({card})" in report
    assert f"[`a (b)`]({card}&case=a%20%28b%29)" in report
    (tmp_path / "pyproject.toml").write_text(settings.format("javascript:alert(1)"))
    assert main(arguments) == 2
