"""The card and the software that a run is made with."""

import hashlib
import os
import platform
from contextlib import suppress
from importlib.metadata import version

import pynvml
import torch

import kernelgate
from kernelgate.errors import CannotJudge
from kernelgate.records.schema import CPU_ARCH, Clocks, Device


def choose_device() -> torch.device:
    """The GPU, or else the CPU with Triton's interpreter. Call it before triton is imported."""
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"
    import triton

    if triton.knobs.runtime.interpret:
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


def require_timing(device: torch.device) -> None:
    if device.type == "cuda" and torch.version.hip and torch.__version__ < "2.13.0.dev0":
        raise CannotJudge(
            f"on ROCm, torch {torch.__version__} cannot record events inside a graph, so nothing "
            "can be timed. Install torch 2.13 or later."
        )


def describe_device(device: torch.device) -> Device:
    if device.type == "cpu":
        return Device(arch=CPU_ARCH, name="interpreter")
    properties = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        return Device(arch=properties.gcnArchName.partition(":")[0], name=properties.name)
    return Device(arch=f"sm_{properties.major}{properties.minor}", name=properties.name)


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
    """`None` where NVML has no answer, as on AMD cards and MIG slices."""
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
