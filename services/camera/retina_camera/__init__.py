"""Clients that upload a camera's images to the screening service over HTTP."""
