"""Database connections and ORM models."""
