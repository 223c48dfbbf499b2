"""Recognises Snake, the activation of many vocoders: `x + gain * sin(frequency * x)²`, by channel."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..analysis.fact import known, op
from ..analysis.rounding import representable
from ..analysis.sizes import fits
from ..editor import MAX_CHAIN, Editor
from ..piece import operand_of

_STEEPEST = 64  # frequency times gain, by which the sine's argument passes its rounding on to the result


class Snake(NamedTuple):
    x: ir.Value
    frequency: np.ndarray
    gain: np.ndarray


class _Product(NamedTuple):
    constant: np.ndarray
    factors: list[ir.Value]


def snake_of(y: ir.Value, by_channel: tuple[int, ...], editor: Editor) -> Snake | None:
    """`by_channel` is the shape of a constant with a number for each channel of `y`."""
    shape = editor.facts[y].shape
    # A reshape between equal shapes changes nothing.
    source = [y, *editor.upstream(y)][-1]
    add = editor.producer(source, ("Add", "Sum")) if editor.facts[source].shape == shape else None
    if add is None or len(add.inputs) != 2 or shape is None:
        return None
    for x, wave in (add.inputs, add.inputs[::-1]):
        gain, sines = _product(known(wave), by_channel, editor)
        angles = [_product(it, by_channel, editor) for it in _angles(sines, editor)]
        if len(sines) != 2 or [it.factors for it in angles] != [[x], [x]] or editor.facts[x].shape != shape:
            continue
        frequency, other = (it.constant for it in angles)
        is_tame = all(representable(it, ir.DataType.FLOAT) for it in (frequency, gain))
        if is_tame and np.array_equal(frequency, other) and np.abs(frequency * gain).max() <= _STEEPEST:
            return Snake(known(x), frequency.ravel(), gain.ravel())
    return None


def _angles(sines: list[ir.Value], editor: Editor) -> Iterator[ir.Value]:
    return (known(node.inputs[0]) for it in sines if (node := editor.producer(it, ("Sin",))))


@np.errstate(all="ignore")
def _product(value: ir.Value, by_channel: tuple[int, ...], editor: Editor) -> _Product:
    """In whatever order it is multiplied, squared, and divided by constants."""
    constant, factors, pending = np.ones(by_channel), [], [value]

    def numbers(operand: ir.Value | None) -> np.ndarray | None:
        found = operand_of(known(operand), editor)
        is_fit = fits(editor.facts[operand].shape, by_channel)
        return found if is_fit and isinstance(found, np.ndarray) else None

    for index, each in enumerate(pending):
        node = editor.producer(each, ("Mul", "Div", "Pow")) if index < 2 * MAX_CHAIN else None
        second = numbers(node.inputs[1]) if node else None
        if (own := numbers(each)) is not None:
            constant = constant * own
        elif node and op(node) == "Mul":
            pending += map(known, node.inputs)
        elif node and op(node) == "Div" and second is not None:
            constant = constant / second
            pending.append(known(node.inputs[0]))
        elif node and op(node) == "Pow" and second is not None and (second == 2).all():
            pending += [known(node.inputs[0])] * 2
        else:
            factors.append(each)
    return _Product(constant, factors)
