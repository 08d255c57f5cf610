"""The cases: one file for each operation, with a list named CASES."""
