"""Measuring the gate itself: its false alarms, what it catches, and how long it takes."""
