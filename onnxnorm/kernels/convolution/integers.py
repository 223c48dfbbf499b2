"""The products in int16: the windows' transforms are rounded as a layer's X is, and the weights' as its W."""

from typing import NamedTuple

from ...jit import FLOAT32, INT32, Pointer, Value, cases, ceil_div, lanes_of, lift, loop, minimum, subroutine
from ...ops.packing import PANEL
from ..products.block import Lines, Patch
from ..products.panels import Panels
from ..products.rounded import EVEN_LIMIT, RoundedRows, round_columns, to_int16
from ..products.weights import Packed
from .schemes import IN_SQUARES, PLANS
from .taps import Taps
from .transforms import STRIDE, Spectra, tile_of, transform_taps

_FEWEST_TILES, _FEWEST_FEATURES, _FEWEST_FILTERS = 24, 96, 64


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
        return RoundedRows.size(tile_of("int15"), self.floats.tiles, self.floats.depth)

    def rows(self, feature: Value, depth: Value, point: Value) -> RoundedRows:
        memory = self.start + (feature // self.floats.depth * self.floats.points + point) * self._each
        return RoundedRows.at(tile_of("int15"), memory, self.floats.tiles, depth)

    def fill(self, band: Spectra, features: Value, first: Value, count: Value) -> None:
        """So many tiles, from a `first` on."""
        for feature in loop(0, features, band.depth):
            for point in loop(band.points):
                rows = self.rows(feature, minimum(features - feature, band.depth), point)
                source = Lines(band.rows(feature, point).words, lift(STRIDE)).below(-first)
                rows.fill(first, count, source.at, to_int16(EVEN_LIMIT), None)


def rounded_weights(
    plan: Value, room: Pointer, depth: Value, breadth: int, taps: Taps, layer: Patch, row: Value
) -> Packed:
    """A strip for each point of a band, side by side, in less room than the floats would take."""
    lanes, points = lanes_of(FLOAT32), taps.band(row)
    words = Panels(room.view(INT32), depth // 2 + 1, points * breadth)
    steps = Panels(room + words.columns * words.height, 1, words.columns)
    floats = Panels(steps.start + words.columns, depth + 1, points * PANEL)
    for column in loop(0, layer.columns, PANEL):
        own = layer._replace(column=layer.column + column, columns=lift(PANEL))
        for chosen in cases(plan, range(len(PLANS))):
            transform_taps(PLANS[chosen], row, floats, lift(PANEL), taps, own)
        for point in loop(points):
            for lane in range(0, PANEL, lanes):
                source, place = floats.at(0, point * PANEL + lane), point * breadth + column + lane
                _round(words.at(0, place), steps.at(0, place), source, layer.rows)
    return Packed(words, layer.rows, steps)


@subroutine
def _round(words: Pointer, steps: Pointer, source: Pointer, rows: Value) -> None:
    round_columns(words, steps, lambda row: (source + row * PANEL).load(lanes_of(FLOAT32)), lift(0), rows)
