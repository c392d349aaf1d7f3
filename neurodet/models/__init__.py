"""Float and QCFS detectors in PyTorch, their checkpoint, and importers for other formats."""
