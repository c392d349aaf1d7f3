"""Training with labels, and conversion of a float detector to QCFS without them."""
