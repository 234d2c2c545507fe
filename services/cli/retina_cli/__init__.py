"""The `retina` command."""
