"""Convolution: block products over the input's windows, as they are or between Winograd's transforms."""
