"""The static site that `kernelgate export` writes."""
