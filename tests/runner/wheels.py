"""A folder of small wheels, from which uv installs with no network."""

import base64
import hashlib
import zipfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Wheels:
    folder: Path

    def add(self, name, version, source="", requires=(), file=""):
        info = f"{name}-{version}.dist-info"
        about = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        files = {
            file or f"{name}.py": source,
            f"{info}/METADATA": "\n".join([*about, *(f"Requires-Dist: {x}" for x in requires)]),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        rows = [f"{place},sha256={_digest(text)},{len(text)}" for place, text in files.items()]
        files[f"{info}/RECORD"] = "\n".join([*rows, f"{info}/RECORD,,\n"])
        self.folder.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(self.path(name, version), "w") as wheel:
            for place, text in files.items():
                wheel.writestr(place, text)
        return self.path(name, version)

    def path(self, name, version):
        return self.folder / f"{name}-{version}-py3-none-any.whl"

    def unpack(self, name, version, site):
        """As the user's own install would."""
        with zipfile.ZipFile(self.path(name, version)) as wheel:
            wheel.extractall(site)
        return site

    @property
    def variables(self):
        return {
            "PIP_FIND_LINKS": str(self.folder),
            "PIP_NO_INDEX": "1",
            "PIP_CONFIG_FILE": "/dev/null",
            "UV_CACHE_DIR": str(self.folder.with_name("uv-cache")),
        }


def _digest(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
