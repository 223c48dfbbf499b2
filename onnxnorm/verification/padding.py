"""What is expected of a model whose outputs are 0 at the padded positions."""

import numpy as np
import onnx_ir as ir

from ..ops.skipping import blanked_outputs
from ..trials.padding import blanked, masks_in
from ..trials.sessions import Feeds, Outputs, RunError
from .excerpts import Excerpt
from .outcome import MismatchError


class Padding:
    def __init__(self, converted: ir.Model) -> None:
        self._model = converted.clone() if blanked_outputs(converted) else converted
        self.flags = {output.name or "": flags for output, (_, flags) in blanked_outputs(self._model).items()}
        self._known: dict[int, tuple[Feeds, dict[str, np.ndarray]]] = {}  # holding them keeps their id theirs

    def applied(self, outputs: Outputs, feeds: Feeds) -> Outputs:
        """To the original's outputs."""
        if self.flags and id(feeds) not in self._known:
            self._known[id(feeds)] = feeds, self._real(feeds)
        real = self._known[id(feeds)][1] if self.flags else {}
        return outputs | {name: blanked(np.asarray(outputs[name]), flags) for name, flags in real.items()}

    def _real(self, feeds: Feeds) -> dict[str, np.ndarray]:
        """The model's own word is not taken against padding on the right, which all models read alike."""
        try:
            found = Excerpt(self._model, feeds, list(dict.fromkeys(self.flags.values()))).run(feeds)
        except RunError as error:
            raise MismatchError(f"the converted model fails where the original runs: {error}") from error
        real = {name: np.asarray(found[flags.name or ""]) != 0 for name, flags in self.flags.items()}
        masks = [mask != 0 for mask in masks_in(feeds).values() if mask.dtype.kind in "iu"]
        masks = [mask & (mask[:, 1:] <= mask[:, :-1]).all(axis=1, keepdims=True) for mask in masks]
        return {
            name: flags | masks[0].reshape(flags.shape)
            if len(masks) == 1 and masks[0].shape == flags.shape[:2]
            else flags
            for name, flags in real.items()
        }
