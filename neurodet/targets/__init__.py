"""What runs a network outside neurodet. Each target owns its limits, lowering, file and cost."""
