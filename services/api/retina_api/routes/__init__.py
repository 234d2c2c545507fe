"""HTTP routes. Each parses its request, calls one service function and returns a schema."""
