"""The checks, kernels and launches behind the attention operations."""
