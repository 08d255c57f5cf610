"""Vega-Lite specifications, as plain dicts: Altair takes longer to build one than a click may."""
