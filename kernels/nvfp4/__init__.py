"""NVFP4 fake quantisation."""
