"""Making Triton's interpreter compute as a GPU does."""
