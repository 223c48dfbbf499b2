"""Converts the models in an exported folder, and copies the rest."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

from . import files
from .conversion import Conversion, Options, convert
from .files import StrPath
from .ops.outline import outline_of
from .ops.schema import check_precision
from .support.errors import OnnxNormError
from .support.scratch import scratch_folder
from .trials.inputs import Interface, read_inputs


def convert_folder(
    source: StrPath,
    destination: StrPath,
    precision: str = "full",
    verify: bool = True,
    **options: Unpack[Options],
) -> dict[str, Conversion | OnnxNormError]:
    """Takes the options of `convert`, and gives the outcome for each .onnx file, by its path in the folder.

    A model that cannot be converted is copied as it is. `destination` may be `source`.
    """
    check_precision(precision)
    source, destination = Path(source), Path(destination)
    if not source.is_dir():
        raise OnnxNormError(f"{source} is not a folder")
    in_place = destination.resolve() == source.resolve()
    if not in_place and destination.resolve().is_relative_to(source.resolve()):
        raise OnnxNormError(f"cannot write {destination}: it lies inside {source}")
    if destination.exists() and not destination.is_dir():
        raise OnnxNormError(f"cannot write {destination}: it is a file, and {source} is a folder")
    names = list(_contents(source))
    if not (models := models_in(source)):
        raise OnnxNormError(f"{source} holds no .onnx file")

    outcomes: dict[str, Conversion | OnnxNormError] = {}
    replaced, needed, stores = set[Path](), set[Path](), {source.resolve()}
    for name in models:
        outline = outline_of(str(source / name))
        data = {(source / name).parent / it for it in outline.locations}
        if outline.tensors:  # a download's files are links into the store that holds its weights
            stores.add((source / name).resolve().parent)
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            outcomes[name.as_posix()] = convert(
                source / name, destination / name, precision, verify, **_for(source / name, options)
            )
            replaced |= {source / name, *data}
        except OnnxNormError as error:
            outcomes[name.as_posix()] = error
            needed |= data
    for name in () if in_place else names:
        if source / name in needed or source / name not in replaced:
            _copy(source / name, destination / name, stores)
    return outcomes


def models_in(folder: Path) -> list[Path]:
    """By their paths within it."""
    return [name for name in _contents(folder) if name.suffix.lower() == ".onnx"]


def _contents(folder: Path) -> Iterator[Path]:
    """Its files and links, without Git's own."""
    for parent, folders, others in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        folders[:] = sorted(set(folders) - {".git"})
        yield from (Path(parent, name).relative_to(folder) for name in sorted([*others, *links]))


def _for(model: Path, options: Options) -> Options:
    """With only those inputs and dimensions that the model has."""
    own, progress = options.copy(), options.get("progress")
    if progress:
        own["progress"] = lambda step: progress(f"{model.name}: {step}")
    inputs, dims, shapes = read_inputs(own.get("inputs")), own.get("dims") or {}, own.get("shapes") or {}
    if inputs or dims or shapes:
        interface = Interface(files.load(model))
        own["inputs"] = {name: it for name, it in inputs.items() if name in interface.inputs} or None
        own["dims"] = {name: it for name, it in dims.items() if name in interface.dims}
        own["shapes"] = {name: it for name, it in shapes.items() if name in interface.inputs}
    return own


def _copy(source: Path, destination: Path, stores: set[Path]) -> None:
    """A link that leads elsewhere stays a link, so that a copy holds no file that the folder only named."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(destination.parent) as scratch:
        draft = scratch / "copy"
        if source.is_file() and any(map(source.resolve().is_relative_to, stores)):
            shutil.copy(source, draft)
        elif source.is_symlink():
            draft.symlink_to(source.readlink())
        else:
            return
        draft.replace(destination)
