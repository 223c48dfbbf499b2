"""Reading model files without trusting them, and writing them whole or not at all."""

from .reading import StrPath, load, parse
from .tensors import needs_data_file
from .writing import check_destination, save, staged

__all__ = ["StrPath", "check_destination", "load", "needs_data_file", "parse", "save", "staged"]
