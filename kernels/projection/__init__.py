"""The matrix products of a decoding step. Only `kernelgate.models` calls them."""
