"""Float and QCFS detectors in PyTorch, and their checkpoint."""
