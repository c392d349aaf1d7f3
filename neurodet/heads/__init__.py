"""The formats of a detector's heads: how each is laid out, decoded and trained."""
