"""A benchmark says what it ran on, and whether that was left to it."""

from pathlib import Path

import pytest

import onnxnorm
from onnxnorm.bench import machine, models
from onnxnorm.bench.timing import Timing
from onnxnorm.runtime.compiled import target
from onnxnorm.trials.footprint import Footprint

MODEL = Path(__file__).parents[2] / "models/conv_block.onnx"


def test_a_speed_up_is_the_ratio_of_the_times_beside_it():
    """The rounds' own ratios have a median above 1."""
    baseline, other = (Timing([[it] for it in times]) for times in ([1.1, 2.2, 3.3, 9, 9.9], [1, 2, 4, 8, 9]))
    value, low, high = other.speedup_over(baseline)
    assert value == baseline.median / other.median < 1 and low <= value <= high


@pytest.mark.parametrize(("others", "notes"), [(0.0, 0), (5.0, 1)])
def test_it_names_the_model_and_the_target_and_tells_of_a_busy_machine(monkeypatch, others, notes):
    readings = iter([(0.0, 0.0), (10.0, others)])
    monkeypatch.setattr(machine.Load, "_now", staticmethod(lambda: next(readings)))
    monkeypatch.setattr(models, "measure_footprint", lambda *arguments: Footprint(1.0, 1.0))
    report = onnxnorm.benchmark(MODEL, MODEL, budget=0.01)
    assert sum("busy" in note for note in report.notes) == notes
    assert (report.to_dict()["model"], report.to_dict()["target"]) == (str(MODEL), target().name)
    assert MODEL.name in report.title and target().name in report.title
