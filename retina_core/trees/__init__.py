"""Grouping of centreline segments into artery and vein trees."""
