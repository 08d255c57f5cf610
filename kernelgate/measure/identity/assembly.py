"""A hash of a compiled Triton kernel. `build` needs it before it may import Triton."""

import hashlib
import re
from typing import Any

_DEBUG_SECTIONS = re.compile(r"^\s*\.section\s+\.debug.*", re.MULTILINE | re.DOTALL)
# In PTX this also takes the semicolon before a line mark, so moving a statement to another function
# can change the hash. That errs on the safe side, and baselines hold these hashes.
_DEBUG_LINES = re.compile(r"//.*|;\s.*\.py.*|^\s*(\.loc|\.file|\$L__tmp|\$L__func|\.Ltmp).*", re.M)


def assembly_hash(compiled: Any) -> str:
    """Hash the assembly without its paths and line numbers, which the binary would hold."""
    assembly = compiled.asm["amdgcn" if "amdgcn" in compiled.asm else "ptx"]
    code = _DEBUG_LINES.sub("", _DEBUG_SECTIONS.sub("", assembly))
    return hashlib.sha256(" ".join(code.split()).encode()).hexdigest()[:16]
