"""What a sweep reads, and where it writes."""

from typing import NamedTuple

from ...jit import Number, Pointer, Value, lift, select


class Left(NamedTuple):
    """A block of the rows of X."""

    words: Pointer
    stride: Number
    steps: Pointer | None = None
    """What the integers of each row count."""
    terms: Pointer | None = None
    """What the paired steps add for each row."""
    places: Pointer | None = None
    """Where each row is among the words, counted in strides."""

    def below(self, row: Value) -> "Left":
        if self.places is not None:
            return self._replace(places=self.places + row)
        steps, terms = (None if each is None else each + row for each in (self.steps, self.terms))
        return Left(self.words + row * self.stride, self.stride, steps, terms)


class Right(NamedTuple):
    """A block of a strip of W."""

    vectors: tuple[Pointer, ...]
    words: Value
    columns: Value
    steps: tuple[Pointer, ...] = ()
    """What the integers of each vector of columns count."""
    copies: tuple[Pointer, ...] = ()
    """Where the opening tile leaves each vector, widened."""


class Prefetch(NamedTuple):
    """The block of W that is needed next, through which each word of each tile moves on by `pace` bytes."""

    panels: tuple[Pointer, ...] = ()
    pace: Number = 0

    def after(self, words: Value) -> "Prefetch":
        return self._replace(panels=tuple(panel + words * self.pace for panel in self.panels))


class Outlet(NamedTuple):
    """Where the rows go in the end. If the last block is `direct`, it goes there from the registers."""

    y: Pointer
    stride: Value
    direct: Value
    bias: Pointer | None = None
    residual: Pointer | None = None
    """Either may also be null."""
    places: Pointer | None = None
    """The row of Y and of the residual that each row goes to."""
    rectifies: Value | None = None
    """Whether a ReLU comes last."""

    def if_last(self, is_last: Value) -> "Outlet":
        """Earlier blocks neither write nor prefetch."""
        return self._replace(direct=self.direct & is_last, stride=select(is_last, self.stride, 0))

    def offset(self, row: Number) -> Value:
        return self.stride * (row if self.places is None else self.places[lift(row)])

    def below(self, row: Value) -> "Outlet":
        if self.places is not None:
            return self._replace(places=self.places + row)
        return self._replace(y=self.y + row * self.stride, residual=moved(self.residual, row * self.stride))


def moved(pointer: Pointer | None, offset: Value) -> Pointer | None:
    """One that is absent stays so."""
    return None if pointer is None else pointer.unless_null(offset)
