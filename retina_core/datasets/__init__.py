"""Labelled datasets: the manifest, its samples and their labels."""
