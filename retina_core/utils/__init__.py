"""Array types, thread limits, process pools and atomic file writes."""
