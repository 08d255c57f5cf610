"""What each command does with its options. `cli.py` has the options themselves."""
