"""Importing an ONNX model, by following what each of its nodes does to the image."""
