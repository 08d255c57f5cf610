"""QK norm of a packed QKV tensor, forward and backward."""
