"""Conversion between PyTorch networks and ONNX files."""
