"""Verdicts, accepting, and steps in the history. Never imports torch."""
