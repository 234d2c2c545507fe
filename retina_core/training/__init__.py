"""Model training. No other package imports torch."""
