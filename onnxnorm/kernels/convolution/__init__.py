"""Convolution: block products between a transform of the input's windows and one of the result."""
