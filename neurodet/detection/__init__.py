"""What surrounds the network: images in, boxes out, and their scores. Needs no PyTorch."""
