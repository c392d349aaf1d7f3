"""The `.net` file, and the integer network in the form of stock NetX layers. Needs no Lava."""
