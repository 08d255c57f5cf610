"""Turning the calls that a benchmark script times into cases."""
