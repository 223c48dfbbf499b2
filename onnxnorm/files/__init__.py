"""Reading model files without trusting them, and writing them whole or not at all."""

from .protos import from_proto, to_proto
from .reading import StrPath, load, parse
from .tensors import data_files, fits_one_file
from .writing import check_destination, other_data_files, save, staged, write_scratch

__all__ = [
    "StrPath",
    "check_destination",
    "data_files",
    "fits_one_file",
    "from_proto",
    "load",
    "other_data_files",
    "parse",
    "save",
    "staged",
    "to_proto",
    "write_scratch",
]
