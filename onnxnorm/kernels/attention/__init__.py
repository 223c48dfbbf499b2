"""Attention: two block products around a softmax."""
