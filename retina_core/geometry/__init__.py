"""Curves, connected components and point matching."""
