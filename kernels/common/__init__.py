"""Checks, addressing, arithmetic and prefetching that several families of kernels use."""
