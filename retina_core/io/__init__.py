"""File discovery, header parsing and pixel decoding."""
