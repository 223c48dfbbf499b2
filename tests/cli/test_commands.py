import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import onnx
import pytest

from onnxnorm.bench import models
from onnxnorm.bench.timing import Timing
from onnxnorm.cli import main
from onnxnorm.trials.footprint import Footprint

SAMPLES = Path(__file__).parents[2] / "models"
ENCODER = SAMPLES / "encoder.onnx"
FAMILIES = Path(__file__).parents[1] / "families"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Gives the exit status, standard output and standard error of a command run in an empty folder."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["onnxnorm", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def timed(monkeypatch):
    """Makes the models take the given milliseconds in the first case, and interrupts the second."""

    def timed(*milliseconds):
        cases = [{index: Timing([[time / 1e3]] * 6) for index, time in enumerate(milliseconds)}]

        def race(contenders, budget, progress):
            if not cases:
                raise KeyboardInterrupt
            return cases.pop()

        monkeypatch.setattr(models, "race", race)
        monkeypatch.setattr(models, "measure_footprint", lambda *arguments: Footprint(1.0, 1.0))

    return timed


@pytest.mark.parametrize(("sample", "kind"), [("encoder", "layer_norm"), ("conv_block", "group_norm")])
def test_convert_restore_and_verify(run, sample, kind):
    source = SAMPLES / f"{sample}.onnx"
    status, out, _ = run("convert", source, "-o", "fast.onnx")
    assert status == 0 and kind in out and "Verified: outputs agree" in out
    assert run("restore", "fast.onnx", "-o", "back.onnx")[0] == 0
    assert {node.domain for node in onnx.load("back.onnx").graph.node} == {""}
    status, out, _ = run("verify", source, "back.onnx", "--dim", "batch_size=1", "--json")
    assert status == 0 and json.loads(out)["verified"]


def test_json_and_choosing_kinds(run):
    _, out, _ = run(
        "convert", ENCODER, "-o", "fast.onnx", "--json", "--no-verify", "--skip", "linear,rms_norm"
    )
    assert json.loads(out)["counts"] == {"attention": 1, "layer_norm": 3}
    assert json.loads(out)["verification"] is None


def test_no_verify_does_not_claim_it(run):
    _, out, _ = run("convert", ENCODER, "-o", "fast.onnx", "--no-verify")
    assert "not checked" in out and "verified" not in out.lower()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["convert", "absent.onnx", "-o", "out.onnx"], "absent.onnx does not exist"),
        (["convert", ENCODER, "-o", "out.onnx", "--precision=fast", "--tolerance=1e-9"], "outputs differ"),
        (["convert", ENCODER, "-o", "out.onnx", "--dim", "batch_size"], "--dim takes NAME=VALUE"),
        (["verify", ENCODER, ENCODER, "--dim", "n=1"], "it has batch_size, sequence_length"),
        (["verify", ENCODER, ENCODER, "--tolerance", "nan"], "tolerance must be"),
        (["verify", ENCODER, SAMPLES / "conv_block.onnx"], "different inputs"),
        (["restore", __file__, "-o", "out.onnx"], "not an ONNX model"),
        (["bench", ENCODER, "--threads", "1,two"], "not 'two'"),
        (["bench", ENCODER, "--shape", "input_ids=1by8"], "such as 1x3x224x224"),
        (["bench", ENCODER, "--plot", "plot.doc"], "must end in"),
        (["bench", ENCODER, "--json", "absent/out.json"], "cannot write absent/out.json"),
    ],
)
def test_a_failure_is_one_line_and_writes_nothing(run, tmp_path, arguments, message):
    status, out, err = run(*arguments)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert not any(tmp_path.iterdir())


def test_bench_shows_defaults_noise_and_profile(run, timed):
    timed(10, 5, 10.1)
    status, out, _ = run("bench", ENCODER, ENCODER, ENCODER, "--profile", "--json", "out.json")
    assert status == 0
    assert "batch_size=1, sequence_length=64" in out and "2.00x" in out and "ms by operator" in out
    assert out.count("within the noise") == 1
    results = json.loads(Path("out.json").read_text())["results"]
    assert [result["speedup"] for result in results] == pytest.approx([1, 2, 10 / 10.1])


@pytest.mark.parametrize(("minimum", "status"), [(1.9, 0), (2.1, 1)])
def test_min_speedup_sets_the_status(run, timed, minimum, status):
    timed(10, 5)
    assert run("bench", ENCODER, ENCODER, "--min-speedup", minimum)[0] == status


def test_ctrl_c_prints_what_is_finished(run, timed):
    timed(10, 5)
    status, out, _ = run("bench", ENCODER, ENCODER, "--threads", "1,2")
    assert status == 130 and "1 thread" in out and "2 threads" not in out


def test_names_stay_text(run, timed):
    model = onnx.load(ENCODER)
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = "[/bold]:smile:\x1b[2J"
    onnx.save(model, "[red].onnx")
    timed(10, 5)
    for command in ("bench", "verify"):
        _, out, _ = run(command, "[red].onnx", "[red].onnx")
        assert r"[/bold]:smile:\x1b[2J" in out and "\x1b" not in out
        assert command == "verify" or "[red].onnx" in out


def test_build_library_passes_on_its_target(run, monkeypatch):
    built = []
    monkeypatch.setattr("onnxnorm.runtime.library.build_library", lambda *arguments: built.append(arguments))
    assert run("build-library", "-o", "lib.so", "--target", "aarch64")[0] == 0
    assert run("build-library", "-o", "lib.so", "--target", "sparc")[0] == 2
    assert built == [(Path("lib.so"), "aarch64")]


def test_info(run):
    status, out, _ = run("info")
    assert status == 0 and "registered by" in out and "CPU target" in out
    assert ("onnxruntime-extensions" in out) == bool(find_spec("onnxruntime_extensions"))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "onnxnorm", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "build-library" in done.stdout
    assert not {"numpy", "onnx", "onnxruntime"} & set(done.stderr.split())


def test_explain_groups_like_reasons_and_names_the_branch(run):
    products = "  ".join(f"[p{index}] v{index + 1} = MatMul(v{index}, w)" for index in range(5))
    branch = f"g () => (float[2,2,2] v5) {{ v0 = Relu(x)  {products} }}"
    text = f"""<ir_version: 8, opset_import: ["": 17]> m (float[2,2,2] x, bool c) => (float[2,2,2] y)
        <float[1,2,2] w = {{1, 2, 3, 4}}> {{
        [choice] y = If(c) <then_branch = {branch}, else_branch = e () => (float[2,2,2] z) {{ z = Neg(x) }}>
    }}"""
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    _, printed, _ = run("convert", "model.onnx", "-o", "new.onnx", "--explain")
    assert "Left p0, p1, p2 and 2 more in choice/then_branch (linear): its weights have rank 3" in printed


def test_convert_speaks_of_padding(run):
    encoder, classifier = (
        FAMILIES / f"{name}.onnx" for name in ("t5-encoder-optimum-eager", "bert-optimum-sdpa")
    )
    assert "With --skip-padding" in run("convert", encoder, "-o", "a.onnx", "--no-verify")[1]
    status, out, _ = run("convert", encoder, "-o", "a.onnx", "--skip-padding")
    assert status == 0 and "The padded positions of last_hidden_state are 0." in out and "Verified" in out
    assert run("verify", encoder, "a.onnx")[0] == 0
    status, out, _ = run("convert", classifier, "-o", "b.onnx", "--skip-padding", "--no-verify")
    assert status == 0 and "15 nodes skip" in out and "--skip-padding does not apply: no output" in out


def test_bench_generates_a_padded_batch(run, timed):
    timed(3, 1, 1)
    options = ["--dim", "batch_size=16", "--padding", "0.58", "--skip-padding", "--json", "-"]
    status, out, _ = run("bench", FAMILIES / "t5-encoder-optimum-eager.onnx", *options)
    original, converted, *_ = json.loads(out)["results"]
    assert status == 0 and original["padding"] == pytest.approx(0.58, abs=0.01) and converted["error"] < 1e-5
    assert "below 1" in run("bench", ENCODER, "--padding", "58")[2]
    assert "needs a generated mask" in run("bench", SAMPLES / "conv_block.onnx", "--padding", "0.5")[2]
