"""From float weights to QCFS neurons, and from those to the integer network."""
