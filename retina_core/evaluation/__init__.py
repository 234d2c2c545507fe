"""Accuracy and repeatability of the analysis on a labelled dataset."""
