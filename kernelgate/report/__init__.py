"""Verdicts for people and programs: terminal, Markdown, JUnit and JSON. Never imports torch."""
