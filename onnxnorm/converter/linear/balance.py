"""How rounded layers weigh their features, and which can share one rounding of their input."""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from ...ops.formats import INT15, Balanced
from ...ops.schema import ROUND_ROWS
from ..analysis.fact import Fact
from ..analysis.sizes import unknown
from ..editor import Splice

_WEAKEST = 8
"""A row may fall this far below its factor. A huge feature there then causes an error of about 2e-3."""


@dataclass
class Balance:
    """That of one or more layers with the same input."""

    layout: Balanced
    lengths: list[np.ndarray]
    """Of the rows of each layer's weights."""
    _rounded: dict[ir.Value, ir.Value] = field(default_factory=dict, init=False)

    @property
    def factors(self) -> np.ndarray:
        return self.layout.x_scale(self._magnitudes(self.lengths))

    def _magnitudes(self, lengths: list[np.ndarray]) -> np.ndarray:
        return np.max([self.layout.magnitudes(each) for each in lengths], axis=0)

    def admits(self, lengths: np.ndarray) -> bool:
        """Whether no layer would be exposed to a feature that only another one needs."""
        joint = [*self.lengths, lengths]
        return bool((self._magnitudes(joint) <= _WEAKEST * np.min(joint, axis=0)).all())

    def rounded(self, x: ir.Value, factors: ir.Value, layers: int, splice: Splice) -> ir.Value | None:
        """For a node of so many layers. One that holds them all rounds X itself."""
        if self.layout == INT15 and len(self.lengths) > layers and x not in self._rounded:
            self._rounded[x] = splice.ahead_of_readers(
                ROUND_ROWS, x, factors, Fact(ir.DataType.INT32, (unknown(),))
            )
        return self._rounded.get(x)
