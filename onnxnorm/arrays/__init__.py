"""The operators as NumPy functions."""
