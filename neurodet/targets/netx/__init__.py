"""The integer network as stock NetX layers, for Lava's CPU models or Loihi 2. Needs no Lava."""
