"""Making a process import a side's own packages, and proving that it did."""

import site
import sys
from pathlib import Path

from kernelgate.distributions import in_folder, name_of, owner_of
from kernelgate.errors import CannotJudge


class OwnPackages:
    def __init__(self, folder: Path) -> None:
        self._folder, self._held = folder, in_folder(folder)
        self._tops = {entry.name.partition(".")[0] for entry in folder.iterdir()}
        users = [entry for entry in sys.path if entry != str(folder)]
        sys.path[:] = users
        site.addsitedir(str(folder))  # which also follows its .pth files, but appends
        sys.path[:] = [*(entry for entry in sys.path if entry not in users), *users]

    def refuse_leaks(self) -> None:
        """Python fills a package that has no `__init__.py` from all the folders that have it."""
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if name.partition(".")[0] not in self._tops or not isinstance(file, str):
                continue
            if file.startswith(f"{self._folder}/") or not (owner := owner_of(Path(file).resolve())):
                continue
            if meant := self._held.get(name_of(owner)):
                raise CannotJudge(
                    f"{name} was imported from {file}, and not from {name_of(meant)} "
                    f"{meant.version}. Uninstall {name_of(meant)}, and give each side its release."
                )
