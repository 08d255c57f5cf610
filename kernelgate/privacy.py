"""Taking private paths and secrets out of text that is stored, posted or exported."""

import functools
import os
import re
from collections.abc import Callable
from urllib.parse import quote

from kernelgate.project import home, project_root

MASK = "***"
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|WEBHOOK|"
    r"(^|_)(KEYS?|PASS|PAT|AUTH|COOKIE|DSN|JWT))(_|\d*$)",
    re.IGNORECASE,
)
_LEAST_SECRET_CHARACTERS = 6  # below that are values such as "true" and "4096"
_LOGIN_IN_A_URL = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_START, _END = r"(?<![\w.~/-])(?:file://)?", r"(?![\w.-])"
_PACKAGES = re.compile(rf"{_START}/[^\s\"':]*/(?=(site|dist)-packages/)")
_ANY_HOME = re.compile(rf"{_START}/(home|Users)/[\w.@-]+")  # as in a run from another machine


@functools.lru_cache(4096)  # a history repeats the same few texts
def publishable(text: str) -> str:
    return publishing()(text)


def publishing() -> Callable[[str], str]:
    """`publishable` for many texts: it reads the environment and finds the folders only once."""
    secrets = _secrets()
    folders = [
        (re.compile(f"{_START}{re.escape(str(folder))}{_END}"), name)
        for folder, name in ((project_root(), "."), (home(), "~"), (home().resolve(), "~"))
        if folder.name
    ]

    def clean(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, MASK)
        text = _PACKAGES.sub("", _LOGIN_IN_A_URL.sub(MASK, text))
        for folder, name in folders:
            text = folder.sub(name, text)
        return _ANY_HOME.sub("~", text)

    return clean


def _secrets() -> list[str]:
    """The longest first. Each also by its lines, and as Python or a URL would escape it."""
    values = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    forms = {
        form
        for value in values
        for line in (value, *value.splitlines())
        if len(line.strip()) >= _LEAST_SECRET_CHARACTERS
        for form in (line.strip(), repr(line)[1:-1], quote(os.fsencode(line), safe=""))
    }
    return sorted(forms, key=len, reverse=True)
