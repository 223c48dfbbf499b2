import json
import tempfile
from pathlib import Path

import onnx
import pytest

from onnxnorm import OnnxNormError, benchmark
from onnxnorm.bench import Interrupted, models
from onnxnorm.bench.plot import plot_benchmark
from onnxnorm.trials.footprint import Footprint, measure_footprint

ENCODER = Path(__file__).parents[2] / "models/encoder.onnx"
BRIEF = 0.01


@pytest.fixture(autouse=True)
def no_child_processes(monkeypatch):
    monkeypatch.setattr(models, "measure_footprint", lambda *arguments: Footprint(1.0, 1.0))


@pytest.fixture
def write(tmp_path):
    def write(name, body, inputs="float[n, 4] x"):
        text = f'<ir_version: 10, opset_import: ["": 18]> g ({inputs}) => (float[] y) {{ {body} }}'
        onnx.save(onnx.parser.parse_model(text), tmp_path / name)
        return tmp_path / name

    return write


def test_one_model_is_compared_with_its_conversions():
    report = benchmark(ENCODER, dims={"sequence_length": 8}, threads=1, budget=BRIEF, profile=True)
    original, converted, fast, int8, stock = report.results
    assert [result.model for result in report.results] == [
        "original",
        "converted",
        "fast",
        "int8",
        "stock int8",
    ]
    assert original.speedup == 1
    assert converted.error < 1e-5
    assert converted.error < fast.error < 1e-3 < min(int8.error, stock.error) < 5e-2
    assert "XWPlusB" in converted.profile.keys() - original.profile.keys()
    assert report.defaults == {"batch_size": 1}


def test_every_combination_is_a_case(write):
    a, b = write("a.onnx", "y = Identity(x)"), write("b.onnx", "y = Add(x, x)")
    report = benchmark([a, b], shapes={"x": [(1, 4), (3, 4)]}, threads=[1, 2], budget=BRIEF)
    cases = ["n=1, 1 thread", "n=1, 2 threads", "n=3, 1 thread", "n=3, 2 threads"]
    assert [case[0].case for case in report.cases] == cases
    assert [(result.model, result.error) for result in report.cases[0]] == [("a.onnx", 0), ("b.onnx", 1)]
    assert len(json.loads(json.dumps(report.to_dict(), allow_nan=False))["results"]) == 8


@pytest.mark.parametrize(
    ("body", "inputs"),
    [
        ("y = RandomNormalLike(x)", "float[n, 4] x"),
        ("y = Neg(z)", "float[k, 4] z"),
        ("y = Transpose(x)", "float[n, 4] x"),
    ],
)
def test_no_error_is_given_for_outputs_that_cannot_be_compared(write, body, inputs):
    report = benchmark(
        write("a.onnx", "y = Neg(x)"), write("b.onnx", body, inputs), dims={"n": 2}, budget=BRIEF
    )
    assert report.results[1].error is None


def test_a_model_with_nothing_to_convert_is_timed_alone(write):
    report = benchmark(write("a.onnx", "y = Neg(x)"), budget=BRIEF)
    assert len(report.results) == 1
    assert "replaces nothing" in report.notes[0]


def test_inputs_that_cannot_be_guessed_are_asked_for(write):
    with pytest.raises(OnnxNormError, match=r"arrays for x, wanted with --inputs FILE\.npz"):
        benchmark(write("a.onnx", "y = Reshape(x, wanted)", "float[4] x, int64[2] wanted"))


@pytest.mark.parametrize(
    "arguments",
    [{"budget": 0}, {"threads": -1}, {"threads": []}, {"dims": {"n": [1, -1]}}, {"shapes": {"x": 4}}],
)
def test_bad_arguments(write, arguments):
    with pytest.raises(OnnxNormError):
        benchmark(write("a.onnx", "y = Neg(x)"), **arguments)


def test_an_interruption_keeps_finished_cases_and_no_files(tmp_path, monkeypatch):
    def interrupt(step):
        if step.startswith("Case 2"):
            assert any(tmp_path.iterdir())
            raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(Interrupted) as caught:
        benchmark(ENCODER, dims={"sequence_length": [2, 3]}, threads=1, budget=BRIEF, progress=interrupt)
    assert len(caught.value.finished.cases) == 1
    assert not any(tmp_path.iterdir())


def test_memory_is_measured_in_a_new_process(write, monkeypatch):
    monkeypatch.setattr(models, "measure_footprint", measure_footprint)
    model = write("a.onnx", "big = Expand(x, size)  y = ReduceSum(big)", "float[1] x, int64[1] size")
    (result,) = benchmark(model, inputs={"size": [25_000_000]}, threads=1, budget=BRIEF).results
    assert result.load_ms > 0
    assert 100 < result.memory_mb < 200


def test_names_in_a_plot_are_not_mathematics(write, tmp_path):
    model = write("_$\\frac$.onnx", "y = Neg(x)", 'float["$^$", 4] x')
    plot_benchmark(benchmark(model, model, budget=BRIEF), tmp_path / "plot.svg")
    drawn = (tmp_path / "plot.svg").read_text()
    assert "$^$=1" in drawn
    assert drawn.count("_$\\frac$.onnx") == 3
