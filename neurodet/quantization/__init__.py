"""From a QCFS detector to the integer network."""
