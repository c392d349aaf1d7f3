"""The network as plain array code: on NumPy as the reference, and on PyTorch for other machines."""
