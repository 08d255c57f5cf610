"""The formats of runs and baselines, and the folders that hold them. Never imports torch."""
