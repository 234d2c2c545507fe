"""Readers for each file format. Callers use `io.header.read_header` and `io.pixels.read_pixels`."""
