"""The database-backed job queue, its statistics and worker notifications."""
