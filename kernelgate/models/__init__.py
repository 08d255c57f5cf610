"""Making other libraries' models faster. See docs/models.md."""

from kernelgate.models.decoding import decode
from kernelgate.models.patching import patch, unpatch

__all__ = ["decode", "patch", "unpatch"]
