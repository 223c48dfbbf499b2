"""Where a model's time goes, from onnxruntime's profiler."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..support.scratch import scratch_folder
from ..trials.sessions import Session
from .contenders import Contender

_CONTAINERS = {"If", "Loop", "Scan"}  # their time is that of the nodes in them


def time_by_operator(
    contender: Contender, threads: int, feeds: Mapping[str, np.ndarray], runs: int
) -> dict[str, float]:
    """Milliseconds per run for each operator type, the largest first."""
    with scratch_folder() as folder:
        options = contender.options(threads)
        options.enable_profiling = True
        options.profile_file_prefix = str(folder / "profile")
        session = Session(contender.path, options)
        for _ in range(1 + runs):
            session.run(feeds)
        events = json.loads(Path(session.native.end_profiling()).read_text(errors="replace"), strict=False)

    warm_up = next(event for event in events if event["name"] == "model_run")
    microseconds: Counter[str] = Counter()
    for event in events:
        if event["name"].endswith("_kernel_time") and event["ts"] >= warm_up["ts"] + warm_up["dur"]:
            microseconds[event["args"]["op_name"]] += event["dur"]
    return {name: total / runs / 1e3 for name, total in microseconds.most_common() if name not in _CONTAINERS}
