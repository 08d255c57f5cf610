"""Having worker processes measure cases, here or at other commits. Only they import torch."""
