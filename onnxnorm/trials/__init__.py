"""Trying a model out, to verify or to time it: making its inputs, running it, and comparing results."""
