"""The ways to run an integer network. All give the same numbers, bit for bit."""
