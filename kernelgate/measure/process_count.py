"""How many more processes like this one fit in the host's memory and in the card's."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

# What a process takes beyond this one's present size: a compiler's work, and a CUDA context.
_COMPILER_BYTES = _CONTEXT_BYTES = 2**30
_COPIES_OF_A_CASE = 4  # its tensors, their results, and a reference's intermediates
# For each version of control groups: the controller, its folder, and the file of its limit.
_CONTROL_GROUPS = ("", "", "memory.max"), ("memory", "memory", "memory.limit_in_bytes")


def room_for_processes(device: torch.device, case_bytes: int, root: Path = Path("/")) -> int:
    """0 in a sandbox that hides these figures. `root` holds /proc and /sys."""
    room_on_card = sys.maxsize
    if device.type == "cuda":  # first, so that this process's size includes a context
        torch.cuda.empty_cache()
        each = torch.cuda.memory_reserved(device) + _CONTEXT_BYTES + _COPIES_OF_A_CASE * case_bytes
        room_on_card = torch.cuda.mem_get_info(device)[0] // each
    try:
        own = _bytes_in(root / "proc/self/status", "(?:VmRSS|RssAnon)")
        free = _bytes_in(root / "proc/meminfo", "MemAvailable")
        free = min([free, *(limit - own for limit in _limits(root))])
    except (OSError, IndexError):
        return 0
    return min(free // (own + _COMPILER_BYTES), room_on_card)


def _bytes_in(file: Path, field: str) -> int:
    """The last line that matches. Not every kernel has every field."""
    return int(re.findall(rf"^{field}:\s*(\d+) kB", file.read_text(), re.MULTILINE)[-1]) * 1024


def _limits(root: Path) -> Iterator[int]:
    """Give the memory limits of a container or a Slurm job, which is killed past one."""
    groups = (root / "proc/self/cgroup").read_text()
    for controller, folder, name in _CONTROL_GROUPS:
        for own in map(Path, re.findall(rf"^\d+:{controller}:/(.*)", groups, re.MULTILINE)):
            for group in (own, *own.parents):
                file = root / "sys/fs/cgroup" / folder / group / name
                if file.exists() and (limit := file.read_text().strip()).isdecimal():
                    yield int(limit)
