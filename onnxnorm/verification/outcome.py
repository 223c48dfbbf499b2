"""What a verification found."""

from dataclasses import asdict, dataclass
from typing import Literal

from ..support.errors import OnnxNormError


class MismatchError(OnnxNormError):
    """Two models compute different things."""


@dataclass(frozen=True)
class Verification:
    """Nothing that was compared differed. This says how much that was."""

    scope: Literal["outputs", "pieces", "nothing"]
    error: float | None = None
    """The largest relative L2 error, of the outputs or of a piece."""
    bound: float | None = None
    inputs: str = ""
    reason: str = ""
    """Why the outputs could not be compared, or why their agreement is no promise."""
    pieces: int = 0
    """How many replaced pieces were checked on their own."""
    unchecked: tuple[str, ...] = ()
    """The pieces that needed such a check and could not be given one."""
    cosine: float | None = None
    """For int8: the mean cosine of the first output's rows and the original's, unless they are logits."""
    top_choice: float | None = None
    """And the share of those rows whose largest element is the same, unless they are embeddings."""

    @property
    def verified(self) -> bool:
        """Whether the outputs were compared, and no replaced piece may have escaped."""
        return self.scope == "outputs" and not self.reason and not self.unchecked

    def to_dict(self) -> dict[str, object]:
        """The outcome as data that `json.dumps` accepts."""
        return {"verified": self.verified, **asdict(self)}

    def __str__(self) -> str:
        if self.scope == "nothing":
            return f"Nothing was checked: {self.reason}."
        measured = f"relative error {self.error:.1e}, bound {self.bound:g}"
        if self.scope == "outputs":
            text = (
                f"{'Verified: outputs' if self.verified else 'Outputs'} agree on {self.inputs} ({measured})."
            )
            text += "" if self.cosine is None else f" The mean cosine is {self.cosine:.5f}."
            text += (
                ""
                if self.top_choice is None
                else f" The top choice is the same in {self.top_choice:.1%} of the rows."
            )
            text += f" But {self.reason}." if self.reason else ""
        else:
            text = (
                f"The whole model could not be compared: {self.reason}. "
                f"Checked {self.pieces} replaced piece{'s' * (self.pieces != 1)} one by one instead, "
                f"on {self.inputs}, and each agrees ({measured})."
            )
        if self.unchecked:
            text += f" No inputs were found to check {len(self.unchecked)} of the pieces on their own"
            text += f", the first being {self.unchecked[0]!r}."
        return text
