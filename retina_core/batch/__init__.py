"""Batch analysis of image files without a server."""
