"""Reading model files without trusting them, and writing them whole or not at all."""

from .reading import StrPath, load, parse
from .tensors import data_files, fits_one_file
from .writing import check_destination, save, staged

__all__ = ["StrPath", "check_destination", "data_files", "fits_one_file", "load", "parse", "save", "staged"]
