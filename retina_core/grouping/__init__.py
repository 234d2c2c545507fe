"""Connectivity kernels, and spectral clustering of line elements into vessels."""
