"""The machine code that one case would launch, for any architecture, with no GPU."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernelgate.errors import CannotJudge
from kernelgate.measure.cases.discovery import USER_CODE_FAILURES
from kernelgate.measure.identity.stale_copies import refuse_stale_copies
from kernelgate.measure.offline.build import describe_error, prepare_to_compile
from kernelgate.measure.offline.compile_only import compiling_only
from kernelgate.measure.offline.resources import disassembly
from kernelgate.measure.offline.subjects import EndedEarly, subjects_in
from kernelgate.records.messages import Listing

_SASS_LINE = re.compile(r"^\s*/\*[0-9a-f]+\*/\s+(.*?)\s*;", re.MULTILINE)
_AMD_LINE = re.compile(r"^\t([a-z]+_\w+[^;\n]*)", re.MULTILINE)


def listings_of(path: Path, case_id: str, arch: str) -> list[Listing]:
    """Compile the case and list its code, in a process that has not imported Triton yet."""
    prepare_to_compile()
    compiled: dict[str, Any] = {}
    with compiling_only(arch, [], compiled) as launched, subjects_in(path) as subjects:
        if not (named := [one for one in subjects if one.id == case_id]):
            raise CannotJudge(f"{case_id} is no declared case or plain test, so it is not built")
        try:
            with suppress(EndedEarly):
                named[0].launch(launched)
        except USER_CODE_FAILURES as error:
            raise CannotJudge(f"{case_id} cannot be built: {describe_error(error)}") from None
    refuse_stale_copies(path)
    return [
        Listing(one, made.metadata.num_warps, made.metadata.num_stages, _instructions(made))
        for one in launched
        for made in [compiled[one.compile_key]]
    ]


def _instructions(compiled: Any) -> list[str]:
    if "amdgcn" in compiled.asm:
        lines = _AMD_LINE.findall(compiled.asm["amdgcn"])
    else:
        lines = _SASS_LINE.findall(disassembly(compiled.asm["cubin"]))
    return [" ".join(line.split()) for line in lines if line != "NOP"]  # those only pad
