"""Verdicts on runs, and the reports that show them. Never imports torch."""
