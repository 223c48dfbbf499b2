"""Norms, and the other sums over sets of elements along any axes."""
