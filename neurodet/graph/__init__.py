"""What a detector is: its topology, how its heads are read, and its integer form."""
