"""The `benchmarks/` command, without its peers."""

import subprocess
import sys
from pathlib import Path

from benchmarks import results

ROOT = Path(__file__).parents[2]
SMALLEST = (
    "layer 128x384|rms 128x512|residual 1x144|group 1x1280|silu 1x256|instance 1x64x32|first 1x384|nhwc 1x16x"
    "|^1x768x768|xw_plus_b 1x768|minilm 1x16"
)


def test_a_run_agrees_with_its_references_and_updates_the_page(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text("before\n<!-- benchmarks -->\nstale\n<!-- /benchmarks -->\nafter\n")
    (tmp_path / "minilm.onnx").symlink_to(ROOT / "models/encoder.onnx")
    options = ["--threads=1", "--peers=none", "--budget=0.001", f"--models={tmp_path}", f"--write={page}"]
    subprocess.run([sys.executable, "-m", "benchmarks", "-k", SMALLEST, *options], cwd=ROOT, check=True)

    text = page.read_text("utf-8")
    assert text.startswith("before\n") and text.endswith("\nafter\n") and "stale" not in text
    assert (tmp_path / "performance.png").exists()
    assert "| minilm 1x16 | " in text and "| Norms | " in text
    rows = (row for section in results.read(tmp_path / "performance.csv").values() for row in section)
    errors = [[it.error for it in row.measurements.values() if it.error is not None] for row in rows]
    assert len(errors) == SMALLEST.count("|") + 1
    for baseline, ours, *fast in errors:
        assert max(baseline, ours) < 1e-5
        assert all(error < 1e-3 for error in fast)
