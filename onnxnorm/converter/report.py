"""What a conversion replaced, and what it left and why."""

from collections import Counter
from dataclasses import asdict, dataclass, field

NORM_KINDS = ("layer_norm", "rms_norm", "group_norm", "instance_norm")
KINDS = (*NORM_KINDS, "linear", "conv", "resize", "attention", "rotary", "reduce_dot")
DEAD_ROWS, LAYOUT = "dead_rows", "layout"
"""No pieces, but `skip` takes them as it takes a kind, and `only` the first."""
SELECTORS = (*KINDS, DEAD_ROWS, LAYOUT)


@dataclass(frozen=True)
class Replacement:
    """A piece of the original that became one of our nodes, perhaps with a Reshape or Cast beside it.

    Cut out from `inputs` to `outputs`, the original and the converted graph compute the same. Those values
    have the same names in both; whatever else a piece reads is a constant.
    """

    kind: str
    node: str
    """Our node's name. It is that of the original's central node, so `only` and `skip` accept it."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    graph: tuple[str, ...] = ()
    """The way to the piece's graph: empty for the main one, else a `node name/attribute name` per level."""
    precision: str = "full"


@dataclass(frozen=True)
class Refusal:
    """Something that looked like `kind` and was left as it is, or left in full precision."""

    node: str
    kind: str
    reason: str
    graph: tuple[str, ...] = ()
    """As for a replacement."""


@dataclass(frozen=True)
class Skipping:
    """What became of the rows that cannot reach an output."""

    nodes: int = 0
    """How many of our nodes leave such rows out."""
    zeroed: tuple[str, ...] = ()
    """The outputs whose padded positions are 0."""
    padded: tuple[str, ...] = ()
    """Those to which `skip_padding` would apply."""
    obstacle: str = ""
    """Why it applies to none."""
    caveat: str = ""


@dataclass
class Report:
    replacements: list[Replacement] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    outlook: str = ""
    """A sentence, if the conversion will gain next to nothing."""
    skipping: Skipping = Skipping()
    changed: bool = False

    @property
    def counts(self) -> dict[str, int]:
        """How many pieces of each kind were replaced."""
        return dict(Counter(replacement.kind for replacement in self.replacements))

    def to_dict(self) -> dict[str, object]:
        """The report as data that `json.dumps` accepts."""
        return {"counts": self.counts, **asdict(self)}
