"""Times the chosen cases, printing each row as it is finished."""

import math
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from onnxnorm.bench.machine import cpu_name, versions
from onnxnorm.bench.timing import race
from onnxnorm.runtime import compiled, plugin
from onnxnorm.trials.comparison import relative_error

from . import convolutional, decoder, functions, int8, linear, models, norms, padded
from .case import (
    COPY,
    CT2,
    CT2_INT8,
    MNN,
    OPENVINO,
    OPENVINO_BF16,
    TORCH,
    VS_BF16,
    Case,
    Measurement,
    Row,
    Setting,
    Work,
)
from .engines import openvino_has_bf16
from .page import write_page
from .peak import fma_peak
from .tables import Table

SECTIONS = {
    "norms": (norms.SECTION,),
    "linear": linear.SECTIONS,
    "functions": functions.SECTIONS,
    "models": models.SECTIONS,
    "conv": (convolutional.SECTION,),
    "int8": (int8.SECTION,),
    "padded": (padded.SECTION,),
    "decoder": (decoder.SECTION,),
}
OF_MODELS = ("models", "conv", "int8", "padded", "decoder")
PEER_OF = {OPENVINO: "openvino", TORCH: "torch", CT2: "ctranslate2", CT2_INT8: "ctranslate2", MNN: "mnn"} | {
    label: peer for label, (peer, *_) in decoder.PEERS.items()
}
LEGEND = (
    "A cell has the median time, the speed-up over the first column, and the relative L2 error against "
    "float64 (for a model, against the original without onnxruntime's optimisations). The best peer is "
    "the fastest other float32 runtime of that row. The copy runs on one core. Where "
    "`--precision fast` changes nothing its cell is empty, and its mean counts the full-precision time."
)


def run(
    *,
    sections: Sequence[str],
    pattern: re.Pattern[str],
    threads: Sequence[int],
    peers: Sequence[str],
    target: str | None,
    budget: float,
    models: Path,
    page: Path | None,
) -> None:
    if target:
        compiled.use_target(target)
    results: dict[str, list[Row]] = {}

    def emit(*lines: str) -> None:
        print(*lines, sep="\n", flush=True)

    peak = fma_peak(compiled.target())
    facts = {"CPU": cpu_name(), "FMA peak": f"{peak:.0f} GFLOP/s per core"} | plugin.describe()
    method = "; ".join(f"{name}: {value}" for name, value in facts.items()) + ". "
    method += ", ".join(f"{name} {version}" for name, version in versions(*peers).items()) + "."
    emit(method, "", LEGEND)
    if target:
        emit("", "onnxruntime cannot be held to an instruction set: it uses the best that the CPU has.")

    with tempfile.TemporaryDirectory(prefix="onnxnorm-") as scratch:
        setting = Setting(peers, models, Path(scratch), bf16="openvino" in peers and openvino_has_bf16())
        absent = {column for column, peer in PEER_OF.items() if peer not in peers}
        absent |= set() if setting.bf16 else {OPENVINO_BF16, VS_BF16}
        for section in (section for name in sections for section in SECTIONS[name]):
            if not (cases := [case for case in section.cases(setting) if pattern.search(case.name)]):
                continue
            columns = [column for column in section.columns if column not in absent]
            ratios = [ratio for ratio in section.ratios if ratio not in absent]
            table = Table(columns, ratios, [case.name for case in cases])
            rows = results[section.title] = []
            emit("", f"### {section.title}", "", *table.header())
            for case in cases:
                counts = threads if section.threaded else [1]
                for row in measure(case, setting, counts, budget * section.budget_factor):
                    rows.append(row)
                    emit(table.row(row))
            emit(*table.means(rows))
    if page:
        write_page(page, target, method, results, {it.title for name in OF_MODELS for it in SECTIONS[name]})


def measure(case: Case, setting: Setting, counts: Sequence[int], budget: float) -> Iterator[Row]:
    work = case.prepare(setting)
    for threads in counts:
        calls = work.calls(threads)
        errors = {label: error_of(call(), work) for label, call in calls.items() if label != COPY}
        timings = race(calls, budget)
        del calls  # before the next thread count's sessions are made
        baseline = next(iter(timings.values()))
        measurements = {
            label: Measurement(timing.median, timing.speedup_over(baseline), errors.get(label))
            for label, timing in timings.items()
        }
        peak = fma_peak(compiled.target())  # anew, since the clock rate drifts
        yield Row(case.name, threads, measurements, work.flops / (peak * 1e9 * threads))


def error_of(result: Any, work: Work) -> float:
    actual = work.compared(result if hasattr(result, "shape") else result[0])
    expected = work.compared(work.expected)
    return relative_error(expected, actual) if actual.shape == expected.shape else math.inf
