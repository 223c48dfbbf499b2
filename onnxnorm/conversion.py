"""From file to file: converting a model, and taking the conversion back."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import TypedDict

from . import files
from .converter import Report, rewrite
from .files import StrPath
from .ops.bodies import inline
from .support.errors import explained
from .trials.inputs import GivenInputs
from .verification import MismatchError, Verification
from .verification.procedure import Verifier, verifier
from .verification.samples import Request

_SEARCHES = 3  # for the layers that need more bits, after which all take them


class _TooCoarse(Exception):
    """Discards a draft."""


@dataclass
class Conversion(Report):
    """What was replaced and left, and how the result was checked: None if it was not."""

    verification: Verification | None = None

    def to_dict(self) -> dict[str, object]:
        return {**super().to_dict(), "verification": self.verification and self.verification.to_dict()}


class Options(TypedDict, total=False):
    skip_padding: bool
    inputs: GivenInputs
    dims: Mapping[str, int] | None
    shapes: Mapping[str, Sequence[int]] | None
    tolerance: float | None
    only: Collection[str]
    skip: Collection[str]
    progress: Callable[[str], None] | None


def convert(
    source: StrPath,
    destination: StrPath,
    precision: str = "full",
    verify: bool | Callable[[Report], bool] = True,
    *,
    skip_padding: bool = False,
    inputs: GivenInputs = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    tolerance: float | None = None,
    only: Collection[str] = (),
    skip: Collection[str] = (),
    progress: Callable[[str], None] | None = None,
) -> Conversion:
    """Writes `source` with our operators in place of the pieces that they speed up.

    `destination`, which may be `source`, is replaced only by a whole model that passed verification.

    Args:
        precision: "full", "fast" for 16-bit products, or "int8" for 8-bit ones where those will do.
        verify: Whether to compare the result with the original, raising `MismatchError` if they differ.
            A function decides that from the report, before anything is written.
        skip_padding: Whether outputs that have a row for each position may be 0 at the padded ones.
        inputs, dims, shapes, tolerance: How to compare them, as for `onnxnorm.verify`.
        only, skip: The kinds or node names to convert, or to leave.
        progress: Called with a description of each step as it starts.
    """
    announce, wide = progress or (lambda step: None), set[str]()

    def verdict(checking: Verifier, is_last: bool) -> Verification:
        try:
            return checking.run()
        except MismatchError:
            if not (narrow := checking.narrow - wide):
                raise
        announce("Finding the layers that need more bits")
        wide.update(narrow if is_last else narrow & checking.costliest() or narrow)
        raise _TooCoarse

    def attempt(is_last: bool) -> Conversion | None:
        """None if more layers have to take more bits."""
        announce("Reading the model")
        model = files.load(source)
        files.check_destination(destination)
        options = {"only": only, "skip": skip, "wide": wide}
        report = rewrite(model, precision=precision, skip_padding=skip_padding, progress=progress, **options)
        conversion, verifies = Conversion(**vars(report)), verify(report) if callable(verify) else verify
        announce("Writing the converted model")
        with suppress(_TooCoarse), files.staged(model, destination) as draft:
            del model  # verification loads both files
            if verifies or wide:
                with verifier(source, draft, Request(inputs, dims, shapes), tolerance, progress) as checking:
                    conversion.verification = verdict(checking, is_last)
            return conversion
        return None

    with explained(os.fspath(source)):
        return next(filter(None, (attempt(is_last=number >= _SEARCHES) for number in count())))


def restore(source: StrPath, destination: StrPath) -> int:
    """Writes a converted model in standard operators only, and returns how many nodes that replaced.

    Rounded weights come back as float32 but keep their rounding.
    """
    with explained(os.fspath(source)):
        model = files.load(source)
        replaced = inline(model)
        files.save(model, destination)
    return replaced
