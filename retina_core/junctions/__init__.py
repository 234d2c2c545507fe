"""Detection and classification of vessel bifurcations and crossings."""
