"""Making an eager call cheap, by repeating the launches that an earlier call planned."""
