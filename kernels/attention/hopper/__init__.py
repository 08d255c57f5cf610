"""A second attention kernel, for heads of 512 channels on Hopper."""
