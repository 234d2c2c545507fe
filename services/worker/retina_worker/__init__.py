"""Workers that claim and run analysis jobs."""
