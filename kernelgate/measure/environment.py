"""The card and the software that a run is made with."""

import hashlib
import os
import platform
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import pynvml
import torch

import kernelgate
from kernelgate.errors import CannotJudge
from kernelgate.records.schema import CPU_ARCH, Clocks, Device

_VISIBILITY = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
_DEVICES, _PCI, _NVIDIA = Path("/dev"), Path("/sys/bus/pci/devices"), "0x10de"
# The most that a card of each kind has, with its Infinity Cache. ROCm reports one die's L2 alone.
_AMD_CACHE_MIB = {"gfx942": 288, "gfx950": 288, "gfx1030": 132, "gfx1031": 99, "gfx1100": 102}
_AMD_CACHE_MIB |= {"gfx1101": 68, "gfx1102": 34, "gfx1151": 34, "gfx1200": 36, "gfx1201": 72}


def choose_device() -> torch.device:
    """The GPU, or else the CPU with Triton's interpreter. Call it before triton is imported."""
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"
    import triton

    if triton.knobs.runtime.interpret:
        import_module("kernelgate.kernels")  # which repairs the interpreter, for anybody's kernels
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


def refuse_unusable_card() -> None:
    """The interpreter's cases would run in its place, and pass against their own baseline."""
    is_hidden = any(os.environ.get(name) in ("", "-1") for name in _VISIBILITY)
    if torch.cuda.is_available() or is_hidden or not _has_a_card():
        return
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise CannotJudge(
            f"this machine has a GPU, but torch {torch.__version__} cannot use it: {cause}\n"
            'To check precision in the interpreter instead, set CUDA_VISIBLE_DEVICES="".'
        ) from None


def _has_a_card() -> bool:
    if any(_DEVICES.glob("nvidia[0-9]*")) or (torch.version.hip and (_DEVICES / "kfd").exists()):
        return True
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError_LibraryNotFound:
        return False  # as in a container that was given none of its host's cards
    except pynvml.NVMLError:  # the driver is installed, and did not load
        return any(file.read_text().strip() == _NVIDIA for file in _PCI.glob("*/vendor"))
    return bool(pynvml.nvmlDeviceGetCount())


def require_timing(device: torch.device) -> None:
    if device.type == "cuda" and torch.version.hip and torch.__version__ < "2.13.0.dev0":
        raise CannotJudge(
            f"on ROCm, torch {torch.__version__} cannot record events inside a graph, so nothing "
            "can be timed. Install torch 2.13 or later."
        )


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def describe_device(device: torch.device) -> Device:
    if device.type == "cpu":
        return Device(arch=CPU_ARCH, name="interpreter")
    properties = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        return Device(arch=properties.gcnArchName.partition(":")[0], name=properties.name)
    return Device(arch=f"sm_{properties.major}{properties.minor}", name=properties.name)


def cache_bytes(device: torch.device) -> int:
    """Give the size of all the caches in front of the device's memory."""
    properties = torch.cuda.get_device_properties(device)
    arch = describe_device(device).arch if torch.version.hip else ""
    return max(int(properties.L2_cache_size), _AMD_CACHE_MIB.get(arch, 0) * 2**20)


def card_id(device: torch.device) -> str:
    """Tells cards apart without publishing their serial identity."""
    if device.type == "cpu":
        return ""
    return hashlib.sha256(_uuid(device).encode()).hexdigest()[:8]


def software_versions(device: torch.device) -> dict[str, str]:
    import triton

    versions = {
        "kernelgate": kernelgate.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "triton": triton.__version__,
        "numpy": version("numpy"),
        "pytest-benchmark": version("pytest-benchmark"),
    }
    if device.type == "cuda":
        versions["runtime"] = str(torch.version.hip or torch.version.cuda)
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            versions["driver"] = pynvml.nvmlSystemGetDriverVersion()
    return versions


def read_clocks(device: torch.device) -> Clocks | None:
    """Read the clocks, or give `None` where NVML has no answer, as on AMD cards and MIG slices."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{_uuid(device)}")
        return Clocks(
            sm_mhz=pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM),
            memory_mhz=pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_MEM),
            throttle_reasons=pynvml.nvmlDeviceGetCurrentClocksEventReasons(card),
        )
    return None


def _uuid(device: torch.device) -> str:
    return str(torch.cuda.get_device_properties(device).uuid)
