"""What a detector computes, without its weights: operations, their graph, and passes over it."""
