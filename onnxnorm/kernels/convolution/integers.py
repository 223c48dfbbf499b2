"""The products in int16: the windows' transforms are rounded as a layer's X is, and the weights' as its W."""

from typing import NamedTuple

from ...jit import FLOAT32, INT32, Pointer, Value, cases, ceil_div, lanes_of, lift, loop, minimum, subroutine
from ...ops.packing import PANEL
from ..products.block import Patch
from ..products.micro import micro_kernel
from ..products.panels import Panels
from ..products.rounded import EVEN_LIMIT, RoundedRows, round_columns, to_int16
from ..products.weights import Packed
from .schemes import IN_SQUARES, PLANS
from .taps import Taps
from .transforms import Spectra, transform_taps

_FEWEST_TILES, _FEWEST_FEATURES, _FEWEST_FILTERS = 16, 64, 96


def repays_rounding(plan: Value, tiles: Value, features: Value, filters: Value) -> Value:
    is_wide = (plan != IN_SQUARES) | (filters >= _FEWEST_FILTERS)
    return (tiles >= _FEWEST_TILES) & (features >= _FEWEST_FEATURES) & is_wide


class RoundedSpectra(NamedTuple):
    """They start at null if the block is not rounded."""

    start: Pointer
    floats: Spectra

    def size(self, features: Value) -> Value:
        return ceil_div(features, self.floats.depth) * self.floats.points * self._each

    @property
    def _each(self) -> Value:
        return RoundedRows.size(micro_kernel("int15"), self.floats.tiles, self.floats.depth)

    def rows(self, feature: Value, depth: Value, point: Value) -> RoundedRows:
        memory = self.start + (feature // self.floats.depth * self.floats.points + point) * self._each
        return RoundedRows.at(micro_kernel("int15"), memory, self.floats.tiles, depth)

    def fill(self, features: Value) -> None:
        floats = self.floats
        for feature in loop(0, features, floats.depth):
            for point in loop(floats.points):
                rows = self.rows(feature, minimum(features - feature, floats.depth), point)
                rows.fill(lift(0), floats.tiles, floats.rows(feature, point).at, to_int16(EVEN_LIMIT), None)


def rounded_weights(
    plan: Value, room: Pointer, spectra: Spectra, breadth: int, taps: Taps, layer: Patch
) -> Packed:
    """A strip for each point, side by side, in less room than twice that of the floats."""
    lanes, columns = lanes_of(FLOAT32), spectra.points * breadth
    words = Panels(room.view(INT32), spectra.depth // 2 + 1, columns)
    steps = Panels(room + columns * words.height, 1, columns)
    floats = Panels(steps.start + columns, spectra.depth + 1, spectra.points * PANEL)
    for column in loop(0, layer.columns, lanes):
        own = layer._replace(column=layer.column + column, columns=lift(lanes))
        for chosen in cases(plan, range(len(PLANS))):
            transform_taps(PLANS[chosen], floats, lift(PANEL), taps, own)
        for point in loop(spectra.points):
            source, place = floats.at(0, point * PANEL), point * breadth + column
            _round(words.at(0, place), steps.at(0, place), source, layer.rows)
    return Packed(words, layer.rows, steps)


@subroutine
def _round(words: Pointer, steps: Pointer, source: Pointer, rows: Value) -> None:
    round_columns(words, steps, lambda row: (source + row * PANEL).load(lanes_of(FLOAT32)), lift(0), rows)
