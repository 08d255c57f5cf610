"""Describing a card that is not there, to Triton and to launch rules that ask PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

from kernelgate.measure import internals
from kernelgate.records.schema import CompiledKernel


class CardModel(NamedTuple):
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    shared_bytes: int  # the most that one program may have
    tensor_columns: int = 0  # of Blackwell's tensor memory


# Launch rules may depend on the card, so a common one stands for each architecture.
CARDS = {
    "sm_80": CardModel("NVIDIA A100", (8, 0), 108, 163 * 1024),
    "sm_89": CardModel("NVIDIA L40S", (8, 9), 142, 99 * 1024),
    "sm_90": CardModel("NVIDIA H100", (9, 0), 132, 227 * 1024),  # SXM
    "sm_100": CardModel("NVIDIA B200", (10, 0), 148, 227 * 1024, 512),
    "sm_120": CardModel("NVIDIA GeForce RTX 5090", (12, 0), 170, 99 * 1024),
    "gfx942": CardModel("AMD Instinct MI300X", (9, 4), 304, 64 * 1024),
}
USUAL_ARCHS = tuple(CARDS)
# These are built only when they are asked for, as a night on such a card does.
CARDS |= {
    "sm_86": CardModel("NVIDIA GeForce RTX 3090", (8, 6), 82, 99 * 1024),
    "sm_103": CardModel("NVIDIA B300", (10, 3), 148, 227 * 1024, 512),
    "sm_121": CardModel("NVIDIA GB10", (12, 1), 48, 99 * 1024),
    "gfx90a": CardModel("AMD Instinct MI210", (9, 0), 104, 64 * 1024),
    "gfx950": CardModel("AMD Instinct MI355X", (9, 5), 256, 160 * 1024),
}
_MOST_THREADS = 1024
_MEMORY_BYTES = 24 * 2**30  # which each of them has at least


def why_unloadable(kernel: CompiledKernel) -> str:
    """Triton looks at these limits only when a card loads the kernel."""
    card = CARDS[kernel.arch]
    for needed, most, unit in (
        (kernel.shared_bytes, card.shared_bytes, "bytes of shared memory"),
        (kernel.tensor_columns, card.tensor_columns, "columns of tensor memory"),
        (kernel.threads, _MOST_THREADS, "threads in a program"),
    ):
        if needed > most:
            return f"{kernel.kernel} needs {needed} {unit}, and {kernel.arch} has {most}"
    return ""


@contextmanager
def standing_in(arch: str) -> Iterator[None]:
    """The driver stays active afterwards, so use this in a process of its own."""
    import triton

    triton.runtime.driver.set_active(StandInDriver(arch))
    with internals.replacing_in_cuda(**answers_of(arch)), internals.with_cuda_meaning("meta"):
        yield


def answers_of(arch: str) -> dict[str, Any]:
    """Give the functions of `torch.cuda` that describe the card."""
    card, is_amd = CARDS[arch], arch.startswith("gfx")
    properties = SimpleNamespace(
        name=card.name,
        major=card.capability[0],
        minor=card.capability[1],
        multi_processor_count=card.multiprocessors,
        shared_memory_per_block=card.shared_bytes if is_amd else 48 * 1024,
        shared_memory_per_block_optin=card.shared_bytes,
        total_memory=_MEMORY_BYTES,
        warp_size=64 if is_amd else 32,
    )
    return {
        "current_device": lambda: 0,
        "device_count": lambda: 1,
        "device": _AnyDevice,
        "get_device_name": lambda device=None: card.name,
        "get_device_capability": lambda device=None: card.capability,
        "get_device_properties": lambda device=None: properties,
    }


class _AnyDevice(nullcontext[None]):
    """Stands in for `torch.cuda.device`, which must stay a class."""


@dataclass(frozen=True)
class StandInDriver:
    arch: str
    compiles_only = True  # lets the launchers accept meta tensors

    @property
    def utils(self) -> "StandInDriver":
        return self

    def get_device_properties(self, device: object) -> dict[str, int]:
        card = CARDS[self.arch]
        return {"multiprocessor_count": card.multiprocessors, "max_shared_mem": card.shared_bytes}

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        if self.arch.startswith("gfx"):
            return GPUTarget("hip", self.arch, 64)
        return GPUTarget("cuda", int(self.arch.removeprefix("sm_")), 32)

    def get_current_device(self) -> str:
        return self.arch  # Triton keeps one cache of kernels for each

    def get_current_stream(self, device: str) -> int:
        return 0
