"""Server-rendered pages, whose forms submit to the API."""
