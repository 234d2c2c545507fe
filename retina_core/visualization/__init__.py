"""Overlays, layers and mask files."""
