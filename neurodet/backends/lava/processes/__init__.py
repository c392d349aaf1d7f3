"""Lava Processes and their models. Lava executes every file beside one, so nothing else is here."""
