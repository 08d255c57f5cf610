"""Which compiled libraries hold the kernels that are not Triton's, and a digest of their code."""

import functools
import hashlib
import mmap
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

# Kernels of PyTorch and of NVIDIA's libraries, mangled or not. A run has their versions.
_OF_THE_TOOLCHAIN = re.compile(
    r"(void |_ZN?\d+)?(at(::|\d)|at_cuda_detail|pytorch_flash|fmha_cutlass|cublas|cudnn|nvjet"
    r"|sm\d+_xmma|ampere_|Memcpy|Memset)"
)
_TOOLCHAIN_FOLDERS = re.compile(r"/(torch/lib|nvidia|triton)/|/libcuda\.")
_DEVICE_CODE = ".nv_fatbin"
# Host code chooses the arguments. The other sections differ between two builds of one source.
_CODE = _DEVICE_CODE, ".text", ".rodata", ".data"
# nvcc compiles add.cu under a name such as tmpxft_0000a1b2_00000000-6_add.cudafe1.cpp.
_SOURCE_NAME = re.compile(
    rb"\0(?:tmpxft_\w+-\d+_)?([\w-]+)\.(?:[\w.]*cudafe1\.)?(?:c|cc|cpp|cxx|hip)(?=\0)"
)


def binaries_digest(kernels: Iterable[str]) -> str | None:
    """Hash the libraries that hold the kernels. Give `None` if one is in no library."""
    holders = libraries_holding(kernels).values()
    digests = {code_digest(library) for own in holders for library in own}
    return " ".join(sorted(digests)) if all(holders) else None


def libraries_holding(kernels: Iterable[str]) -> dict[str, list[Path]]:
    return {
        kernel: [path for path in loaded_libraries() if _holds(path, kernel)]
        for kernel in {name for name in kernels if not _OF_THE_TOOLCHAIN.match(name)}
    }


@functools.cache
def code_digest(library: Path) -> str:
    digest, sections = hashlib.sha256(), _sections(library)
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        for name in _CODE:
            digest.update(content[sections.get(name, slice(0))])
    return digest.hexdigest()[:16]


def loaded_libraries() -> set[Path]:
    mapped = re.findall(r" (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    return {Path(name) for name in set(mapped) if not _TOOLCHAIN_FOLDERS.search(name)}


def source_names_in(library: Path) -> set[str]:
    """Name the files that its symbols say it was compiled from, without their suffixes."""
    if (strings := _sections(library).get(".strtab")) is None:
        return set()
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return {stem.decode() for stem in _SOURCE_NAME.findall(content[strings])}


@functools.cache
def _holds(library: Path, kernel: str) -> bool:
    if not kernel or _DEVICE_CODE not in _sections(library):
        return False
    # A graph names a kernel as its library does, and a trace as its source does.
    plain = re.search(r"(\w+)[<(]", kernel.replace("(anonymous namespace)", ""))
    sought = f"{len(plain[1])}{plain[1]}" if plain else f"{kernel}\0"
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content.find(sought.encode()) >= 0


@functools.cache
def _sections(library: Path) -> dict[str, slice]:
    """Find the sections of an ELF file. Any other file has none."""
    with suppress(OSError, ELFError), library.open("rb") as file:
        return {
            one.name: slice(one["sh_offset"], one["sh_offset"] + one["sh_size"])
            for one in ELFFile(file).iter_sections()
        }
    return {}
