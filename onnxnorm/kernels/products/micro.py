"""The micro-kernels: for each kind of product and each target, a tile of sums and the steps that add to it.

X and W are read in *words* that fill a lane: one float, two int16 or four int8.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from ...jit import FLOAT32, INT16, INT32, DType, Value, current_target, dot_pairs, dot_quads, lanes_of
from ...ops.formats import Products
from ...ops.packing import BLOCK

BLOCK_BYTES = 32 << 10
PAIRED_ROWS = 4  # a flatter tile would not repay working out the terms


class MicroStep(NamedTuple):
    """Adds to a sum the products of some words of a row and of a vector of columns."""

    words: int
    add: Callable[[Value, Sequence[Value], Sequence[Value]], Value]


def _plain(total: Value, x: Sequence[Value], w: Sequence[Value]) -> Value:
    return total + x[0] * w[0] if total.is_float else dot_pairs(total, x[0], w[0])


def _paired(total: Value, x: Sequence[Value], w: Sequence[Value]) -> Value:
    """Winograd's inner product: x0·w0 + x1·w1 = (x0 + w1)(x1 + w0) - x0·x1 - w0·w1.

    It trades a multiplication for two additions, which have ports of their own. The last two terms are
    summed once for each row and each column. As integers wrap, taking them off gives the plain sum exactly.
    """
    left, right = ((a.view(INT16) + b.view(INT16)).view(INT32) for a, b in ((x[0], w[1]), (x[1], w[0])))
    return dot_pairs(total, left, right)


PLAIN, PAIRED = MicroStep(1, _plain), MicroStep(2, _paired)
BYTES = MicroStep(1, lambda total, x, w: dot_quads(total, x[0], w[0]))


class MicroKernel(NamedTuple):
    rows: int
    vectors: int
    steps: tuple[MicroStep, ...] = (PLAIN,)
    """One pass of a whole tile's loop. The words that are left over take plain steps."""
    dtype: DType = FLOAT32
    """Of the results."""
    products: Products = "floats"
    in_runs: bool = False
    """Whether a tall tile of bytes sums each run in 16 bits, which saves widening every product."""
    deepest: int = BLOCK
    """The most rows of W in one sum."""

    @property
    def rounds(self) -> bool:
        return self.products != "floats"

    @property
    def plain(self) -> MicroStep:
        return BYTES if self.products == "int8" else PLAIN

    @property
    def lanes(self) -> int:
        return lanes_of(self.dtype)

    @property
    def width(self) -> int:
        """Of a strip, in columns."""
        return self.vectors * self.lanes

    @property
    def tallest(self) -> int:
        """A tile one vector wide is twice as tall as the others, to have enough sums in flight."""
        return 2 * self.rows

    @property
    def narrow_tiles(self) -> list[tuple[int, int]]:
        """The rows and vectors of those for a strip's last columns, from the most work to the least."""
        flatter = (2, 1) if self.rounds else (8, 4, 2, 1)  # thin matrices are never rounded
        heights = [self.tallest, *(height for height in flatter if height < self.tallest)]
        return [
            *((self.rows, width) for width in range(self.vectors - 1, 1, -1)),
            *((it, 1) for it in heights),
        ]

    @property
    def block(self) -> int:
        """The rows of W in one sum: those that share a scale, or that stay in the first-level cache."""
        return min(self.deepest, BLOCK if self.rounds else BLOCK_BYTES // (self.width * self.dtype.size))

    @property
    def per_word(self) -> int:
        return {"floats": 1, "int8": 4}.get(self.products, 2)

    @property
    def period(self) -> int:
        """The words that one pass takes."""
        return sum(step.words for step in self.steps)

    @property
    def pairs(self) -> list[int]:
        """The first word of each paired step of a pass."""
        return [offset for offset, step in self.schedule() if step == PAIRED]

    def is_paired(self, rows: int) -> bool:
        """Whether a tile of so many rows takes the paired steps."""
        return bool(self.pairs) and rows >= PAIRED_ROWS

    def schedule(self) -> Iterator[tuple[int, MicroStep]]:
        return zip(accumulate((step.words for step in self.steps), initial=0), self.steps, strict=False)


# Several plain steps in a pass share the reloading of its pointers, which outnumber x86's registers.
# A missing row is that of the target's base, or else of the plainer kind of product.
_TABLE: dict[tuple[Products, str], MicroKernel] = {
    ("floats", "avx512"): MicroKernel(6, 4, (PLAIN,) * 4),
    ("floats", "avx2"): MicroKernel(6, 2, (PLAIN,) * 4),
    ("floats", "generic"): MicroKernel(4, 2),
    ("floats", "neon"): MicroKernel(5, 4),
    ("int16", "avx2"): MicroKernel(6, 2),
    ("int15", "avx512amd"): MicroKernel(8, 2, (PAIRED, PLAIN)),
    ("int15", "avx2vnni"): MicroKernel(6, 2),
    ("int15", "avx2"): MicroKernel(4, 2, (PAIRED,)),
    ("int8", "avx512amd"): MicroKernel(8, 2, (BYTES,) * 2),
    ("int8", "avx512vnni"): MicroKernel(6, 4, (BYTES,) * 2),
    ("int8", "avx512"): MicroKernel(6, 4, (BYTES,), in_runs=True),
    ("int8", "avx2vnni"): MicroKernel(6, 2, (BYTES,) * 2),
    ("int8", "avx2"): MicroKernel(6, 2, (BYTES,), in_runs=True),
    ("int8", "generic"): MicroKernel(4, 2, (BYTES,)),
    ("int8", "neon"): MicroKernel(5, 4, (BYTES,)),
}
_PLAINER: tuple[Products, ...] = ("int8", "int15", "int16", "floats")


def micro_kernel(products: Products, dtype: DType = FLOAT32) -> MicroKernel:
    keys = (
        (kind, target.name)
        for kind in _PLAINER[_PLAINER.index(products) :]
        for target in current_target().lineage
    )
    row = next(_TABLE[key] for key in keys if key in _TABLE)
    return row._replace(dtype=dtype.arithmetic, products=products)
