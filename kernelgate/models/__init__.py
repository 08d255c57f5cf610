"""Patches for other libraries' models, one file for each family."""
