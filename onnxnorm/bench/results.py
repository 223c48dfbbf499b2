"""What a benchmark measured."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..runtime.compiled import target
from .machine import cpu_name, versions


@dataclass(frozen=True)
class Result:
    """One model, at one set of shapes and one thread count."""

    model: str
    baseline: bool
    threads: int
    """0 leaves the count to onnxruntime."""
    dims: dict[str, int]
    shapes: dict[str, tuple[int, ...]]
    padding: float
    """The share of the masks' positions that are not real."""
    median_ms: float
    p95_ms: float
    throughput: float
    """Runs per second."""
    speedup: float
    speedup_interval: tuple[float, float]
    within_noise: bool
    error: float | None
    """Relative L2, against the baseline. None where the outputs cannot be compared."""
    load_ms: float
    memory_mb: float
    busy: float
    """The share of the cores that other processes took while it was timed."""
    profile: dict[str, float] | None
    """Milliseconds per run by operator type, the largest first."""

    @property
    def case(self) -> str:
        """What the results that were timed together have in common."""
        shapes = {name: "x".join(map(str, shape)) or "scalar" for name, shape in self.shapes.items()}
        sizes = [f"{name}={size}" for name, size in (self.dims or shapes).items()]
        sizes += [f"{self.padding:.0%} padding"] * bool(self.padding)
        threads = {0: "default threads", 1: "1 thread"}.get(self.threads, f"{self.threads} threads")
        return ", ".join([*sizes, threads])


@dataclass
class Benchmark:
    model: str = ""
    """The path of the first model, as it was given."""
    results: list[Result] = field(default_factory=list)
    defaults: dict[str, int] = field(default_factory=dict)
    """The dimensions that were left open, and the sizes that they got."""
    notes: list[str] = field(default_factory=list)
    cpu: str = field(default_factory=cpu_name)
    target: str = field(default_factory=lambda: target().name)
    """The CPU target of our kernels."""
    versions: dict[str, str] = field(default_factory=versions)

    @property
    def title(self) -> str:
        runtime = f"onnxruntime {self.versions['onnxruntime']}"
        return f"{Path(self.model).name} on {self.cpu} (target {self.target}), {runtime}"

    @property
    def cases(self) -> list[list[Result]]:
        """The results that were timed together, each list with its baseline first."""
        cases: list[list[Result]] = []
        for result in self.results:
            if result.baseline:
                cases.append([])
            cases[-1].append(result)
        return cases

    def to_dict(self) -> dict[str, object]:
        """The benchmark as data that `json.dumps` accepts."""
        return asdict(self)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a benchmark. `finished` has the cases that were complete."""

    def __init__(self, finished: Benchmark) -> None:
        super().__init__()
        self.finished = finished
