"""The Python twins of the commands that load, export, run and score a model."""
