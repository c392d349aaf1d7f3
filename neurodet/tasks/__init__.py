"""The Python twins of the commands that make, load, run and score a model, a file for each."""
