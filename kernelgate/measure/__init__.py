"""Checking, timing and compiling cases. docs/cases.md shows how to declare one."""

from kernelgate.measure.cases.case import Case, Tolerance
from kernelgate.measure.cases.sweeps import sweep
from kernelgate.measure.cases.tensors import TensorFactory
from kernelgate.measure.reproduction import Reproduction

__all__ = ["Case", "Reproduction", "TensorFactory", "Tolerance", "sweep"]
