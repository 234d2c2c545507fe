"""Vessel masks, the centreline graph and widths."""
