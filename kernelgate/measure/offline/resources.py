"""Reading registers, spills and access widths out of a compiled Triton kernel."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from kernelgate.measure.identity.assembly import assembly_hash
from kernelgate.records.schema import CompiledKernel

_WIDEST_ACCESS = 16
_AMD_WIDTHS = {"byte": 1, "short": 2, "dword": 4, "dwordx2": 8, "dwordx3": 12, "dwordx4": 16}


def read_resources(compiled: Any, arch: str, compile_key: str) -> CompiledKernel:
    """Read a kernel's figures. They name no case, since several may launch it."""
    if "amdgcn" in compiled.asm:
        assembly = compiled.asm["amdgcn"]
        registers = _number(r"\.vgpr_count:\s*(\d+)", assembly)
        spill_bytes = _number(r"\.private_segment_fixed_size:\s*(\d+)", assembly)
        load_bytes, store_bytes = (widest_amd_access(assembly, way) for way in ("load", "store"))
    else:
        usage = _dump(compiled.asm["cubin"], "-res-usage")
        registers = _number(r"REG:(\d+)", usage)
        spill_bytes = _number(r"STACK:(\d+)", usage)  # not LOCAL, which stays 0
        load_bytes, store_bytes = (
            widest_ptx_access(compiled.asm["ptx"], way) for way in ("ld", "st")
        )
    return CompiledKernel(
        case="",
        arch=arch,
        kernel=compiled.name,
        registers=registers,
        spill_bytes=spill_bytes,
        shared_bytes=compiled.metadata.shared,
        load_bytes=load_bytes,
        store_bytes=store_bytes,
        assembly_hash=assembly_hash(compiled),
        compile_key=compile_key,
        threads=compiled.metadata.num_warps * compiled.metadata.target.warp_size,
        tensor_columns=getattr(compiled.metadata, "tmem_size", None) or 0,
    )


def widest_ptx_access(ptx: str, opcode: str) -> int:
    """Give the bytes of the widest `ld` or `st`."""
    access = rf"\b{opcode}(?:\.\w+)*?\.global(?:\.[\w:]+)*?(?:\.v(\d))?\.[bfsu](\d+)\s"
    widths = [int(lanes or 1) * int(bits) // 8 for lanes, bits in re.findall(access, ptx)]
    if opcode == "ld":  # a pipelined load is an asynchronous copy to shared memory
        copy = r"cp\.async\.c[ag]\.shared\.global[^,]+,[^,]+,\s*(\w+)"
        widths += [int(size, 0) for size in re.findall(copy, ptx)]
    # TMA moves whole tiles, which is as wide as an access can be.
    ends = r"shared::\w+\.global" if opcode == "ld" else r"global\.shared::\w+"
    widths += (
        [_WIDEST_ACCESS] if re.search(rf"cp(\.reduce)?\.async\.bulk[\w.]*\.{ends}", ptx) else []
    )
    return max(widths, default=0)


def widest_amd_access(assembly: str, direction: str) -> int:
    """Give the bytes of the widest `load` or `store`."""
    access = rf"\b(?:global|buffer)_{direction}_[us]?(byte|short|dword(?:x\d)?)"
    return max((_AMD_WIDTHS[unit] for unit in re.findall(access, assembly)), default=0)


def disassembly(cubin: bytes) -> str:
    return _dump(cubin, "-sass")


def _dump(cubin: bytes, option: str) -> str:
    from triton import knobs

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        # cuobjdump runs nvdisasm, which Triton keeps beside it and not on the PATH.
        environment = os.environ | {"NVDISASM_PATH": str(Path(knobs.nvidia.nvdisasm.path).parent)}
        command = [knobs.nvidia.cuobjdump.path, option, file.name]
        return subprocess.check_output(command, text=True, env=environment, stderr=subprocess.PIPE)


def _number(pattern: str, text: str) -> int:
    match = re.search(pattern, text)
    if match is None:
        raise RuntimeError(f"the compiler's report has nothing that matches {pattern}")
    return int(match[1])
