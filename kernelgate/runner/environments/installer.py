"""Running uv with the user's index settings, whether they wrote them for uv or for pip."""

import configparser
import os
import subprocess
import sys
from pathlib import Path

from kernelgate.errors import CannotInstall
from kernelgate.privacy import publishable
from kernelgate.project import home

_UV_VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
    "keyring-provider": "UV_KEYRING_PROVIDER",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}
_SHOWN_LINES = 20


def uv_pip(command: str, *arguments: str, folder: Path | None = None, text: str = "") -> str:
    """Run `uv pip COMMAND --no-deps` for this Python, with `text` as its input."""
    try:
        from uv import find_uv_bin  # only now, so that a machine without it can do all the rest
    except ImportError:
        raise CannotInstall("uv is not installed") from None

    pip = _pip_settings()
    is_offline = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    options = ["--quiet", "--color=never", "--no-deps", f"--python={sys.executable}"]
    done = subprocess.run(
        [
            find_uv_bin(),
            "pip",
            command,
            *options,
            *(["--no-index"] if is_offline else []),
            *arguments,
        ],
        cwd=folder,
        env=_as_uv_variables(pip) | os.environ,
        input=text,
        capture_output=True,
        errors="replace",
    )
    if done.returncode:
        raise CannotInstall("\n".join(publishable(done.stderr).splitlines()[-_SHOWN_LINES:]))
    return done.stdout


def _as_uv_variables(pip: dict[str, str]) -> dict[str, str]:
    variables = {
        uv: " ".join(pip[name].split()) for name, uv in _UV_VARIABLES.items() if name in pip
    }
    # pip passes over a folder that does not exist, where uv would stop.
    links = [x for x in pip.get("find-links", "").split() if "://" in x or Path(x).exists()]
    if links:
        variables["UV_FIND_LINKS"] = ",".join(
            x if "://" in x else str(Path(x).resolve()) for x in links
        )
    if "extra-index-url" in pip:
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # which is how pip reads them
    return variables


def _pip_settings() -> dict[str, str]:
    """Read them as pip would, since an environment that uv made has no pip to ask."""
    shared = os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep)
    files = [
        *(Path(folder, "pip/pip.conf") for folder in shared),
        Path("/etc/pip.conf"),
        home() / ".pip/pip.conf",
        Path(os.environ.get("XDG_CONFIG_HOME") or home() / ".config", "pip/pip.conf"),
        Path(sys.prefix, "pip.conf"),
        Path(named := os.environ.get("PIP_CONFIG_FILE", "")),
    ]
    parser = configparser.RawConfigParser()
    try:
        parser.read([] if named == os.devnull else files, "utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise CannotInstall(f"cannot read pip's settings: {publishable(str(error))}") from error
    settings = [
        pair for name in ("global", "install") if name in parser for pair in parser.items(name)
    ]
    settings += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in settings if value.strip()}
