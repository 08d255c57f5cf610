"""The checks, kernels and launches behind the RoPE operations."""
