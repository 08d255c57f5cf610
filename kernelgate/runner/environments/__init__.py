"""Giving one side of a comparison other releases of some packages."""
