"""Samples and rows that arrive in chunks, cut into the windows that a file of them gives."""
