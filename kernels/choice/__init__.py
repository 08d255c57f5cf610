"""Choosing the next token from its logits. Only `kernelgate.models` calls this."""
