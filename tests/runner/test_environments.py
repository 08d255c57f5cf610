"""Filling a side's folder with real uv, and reading a commit's pins."""

import pytest
from packaging.version import Version

from kernelgate.distributions import contents_digest, in_folder
from kernelgate.errors import CannotInstall, CannotJudge
from kernelgate.records.git import describe_commit
from kernelgate.runner.environments.environment import Pins, Wanted, environment_with
from kernelgate.runner.environments.pins import pins_of
from kernelgate.runner.environments.releases import releases_between
from tests.runner.wheels import Wheels
from tests.support import commit_everything


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    made = Wheels(tmp_path / "wheels")
    for version in ("1.0", "1.2", "1.10", "2.0rc1", "2.0", "3.0"):
        made.add("fastops", version)
    for name, value in made.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return made


def versions_for(*given, **others):
    with environment_with(Wanted(given, **others)) as environment:
        return dict(environment.versions)


def test_a_range_gets_its_newest_release(wheels):
    assert versions_for("fastops<2") == {"fastops": "1.10"}


def test_a_wheel_is_taken_by_its_path(wheels):
    assert versions_for(f"wheels/{wheels.path('fastops', '1.2').name}") == {"fastops": "1.2"}


def test_what_is_installed_already_is_not_installed_again(wheels):
    with environment_with(Wanted([f"pytest=={pytest.__version__}"])) as environment:
        assert environment.folder is None


def test_only_dependencies_that_the_user_lacks_are_added(wheels):
    needs = ["torch>=2", "fastops<3", "absent; extra == 'x'", "other; sys_platform == 'win32'"]
    wheels.add("top", "1", requires=needs)
    assert versions_for("top") == {"fastops": "2.0", "top": "1"}


def test_an_extra_brings_its_dependencies(wheels):
    wheels.add("top", "1", requires=["fastops==1.2; extra == 'fast'"])
    assert versions_for("top[fast]") == {"fastops": "1.2", "top": "1"}


def test_a_release_that_was_asked_for_stays_though_another_package_objects(wheels):
    wheels.add("top", "1", requires=["fastops==1.0"])
    assert versions_for("top", "fastops==3.0")["fastops"] == "3.0"


def test_a_requirement_overrides_a_pin(wheels):
    assert versions_for("fastops==1.2", pins=Pins({"fastops": "fastops==3.0"})) == {
        "fastops": "1.2"
    }


def test_a_failure_gives_the_installers_reason(wheels):
    with pytest.raises(
        CannotInstall, match=r"cannot install fastops==9:\n(.|\n)*No solution found"
    ):
        versions_for("fastops==9")


def test_a_requirement_is_never_taken_for_an_option(wheels):
    with pytest.raises(CannotInstall):
        versions_for("--version")


def test_pips_settings_file_is_honoured(wheels, tmp_path, monkeypatch):
    settings = tmp_path / "pip.conf"
    settings.write_text(f"[global]\nno-index = true\nfind-links =\n  /absent\n  {wheels.folder}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(settings))
    monkeypatch.delenv("PIP_FIND_LINKS")
    monkeypatch.delenv("PIP_NO_INDEX")
    assert versions_for("fastops") == {"fastops": "3.0"}


def test_a_namesake_of_a_baselines_package_is_refused(wheels, tmp_path):
    site = wheels.unpack("fastops", "1.0", tmp_path / "site")
    digests = {"fastops": contents_digest(in_folder(site)["fastops"])}
    assert versions_for("fastops==1.0", digests=digests) == {"fastops": "1.0"}
    with pytest.raises(CannotInstall, match="has other files"):
        versions_for("fastops==1.0", digests={"fastops": "of the team's private package"})


@pytest.mark.parametrize(
    ("limits", "good", "bad", "expected"),
    [
        ("", "1.0", "3.0", "1.0 1.2 1.10 2.0 3.0"),
        ("!=1.10", "1.2", "3.0", "1.2 2.0 3.0"),
        ("", "2.0", "1.0", "2.0 1.10 1.2 1.0"),
        ("", "1.0", "1.2", "1.0 1.2"),
    ],
)
def test_releases_are_listed_from_good_to_bad(wheels, limits, good, bad, expected):
    found = releases_between("fastops", limits, Version(good), Version(bad))
    assert " ".join(map(str, found)) == expected


def pins_after(folder, monkeypatch, file, before, after, **others):
    """Give each side's pins."""
    monkeypatch.chdir(folder)
    commits = []
    for text in (before, after):
        for name, content in ({file: text} | others).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content.encode())
        commit_everything(folder)
        commits.append(describe_commit(folder, "HEAD"))
    return [pins_of(folder, one, commits) for one in commits]


LOCK = '[[package]]\nname = "rich"\nversion = "{}"\n[[package]]\nname = "numpy"\nversion = "1"\n'
FILES = {
    "requirements.txt": "\ufeffnumpy==1\r\nrich=={} \\\r\n  --hash=sha256:00  # why\r\n",
    "requirements/gpu.txt": "rich=={} ; python_version >= '3'\nrich==0 ; python_version < '3'\n",
    ".github/kernelgate-requirements.txt": "-e .\nrich=={}\n",
    "pyproject.toml": '[project]\ndependencies = ["numpy==1", "rich=={}"]\n',
    "uv.lock": LOCK,
    "poetry.lock": LOCK,
    "pylock.toml": LOCK.replace("package", "packages"),
}


@pytest.mark.parametrize("file", FILES)
def test_each_side_gets_its_own_pin_of_what_changed(tmp_path, monkeypatch, file):
    sides = pins_after(tmp_path, monkeypatch, file, FILES[file].format(13), FILES[file].format(14))
    assert [side.requirements for side in sides] == [{"rich": "rich==13"}, {"rich": "rich==14"}]


def test_a_locked_package_that_nobody_installed_is_left_out(tmp_path, monkeypatch):
    lock = LOCK.replace("rich", "pywin32")
    sides = pins_after(tmp_path, monkeypatch, "uv.lock", lock.format(1), lock.format(2))
    assert [side.requirements for side in sides] == [{}, {}]


def test_a_lock_counts_for_more_than_a_range(tmp_path, monkeypatch):
    others = {"uv.lock": LOCK.format(14)}
    sides = pins_after(tmp_path, monkeypatch, "requirements.txt", "rich>1", "rich>2", **others)
    assert sides[1].requirements == {"rich": "rich==14"}


def test_a_locks_own_index_and_git_source_are_kept(tmp_path, monkeypatch):
    lock = LOCK.format(1) + 'source = {{ registry = "https://example.com/simple" }}\n'
    lock += '[[package]]\nname = "pytest"\nsource = {{ git = "https://example.com/p?rev=x#{}" }}\n'
    _, head = pins_after(tmp_path, monkeypatch, "uv.lock", lock.format("a1"), lock.format("b2"))
    assert head.requirements == {"pytest": "pytest @ git+https://example.com/p@b2"}
    assert head.options == ["--extra-index-url https://example.com/simple"]


def test_a_damaged_lock_is_named(tmp_path, monkeypatch):
    with pytest.raises(CannotJudge, match=r"cannot read uv\.lock at"):
        pins_after(tmp_path, monkeypatch, "uv.lock", LOCK.format(1), "<<<<<<< ours")
