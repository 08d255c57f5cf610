"""Checking, timing and compiling cases. docs/cases.md shows how to declare one."""

from kernelgate.measure.case import Case, Tolerance
from kernelgate.measure.sweeps import sweep
from kernelgate.measure.tensors import TensorFactory

__all__ = ["Case", "TensorFactory", "Tolerance", "sweep"]
