"""The stand-alone library, from clients that have nothing else of onnxnorm."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import build, open_session
from marks import needs_extensions

import onnxnorm
from onnxnorm.jit.targets import host_targets
from onnxnorm.runtime import library as building
from onnxnorm.runtime import linkers
from onnxnorm.runtime.plugin import _extensions_library

ROOT = Path(__file__).parents[2]
HEADERS = os.environ.get("ONNXRUNTIME_INCLUDE")

pytestmark = [pytest.mark.deployment, pytest.mark.xdist_group("library")]


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a linker")
    path = tmp_path_factory.mktemp("library") / "libonnxnorm.so"
    run(sys.executable, "-m", "onnxnorm", "build-library", "-o", path)
    assert list(path.parent.iterdir()) == [path]
    return path


@pytest.fixture(params=["full", "fast"])
def encoder(request, tmp_path):
    """A converted model's path, its inputs, and its output in this process."""
    path = tmp_path / "encoder.onnx"
    onnxnorm.convert(ROOT / "models/encoder.onnx", path, request.param, verify=False)
    session = onnxnorm.InferenceSession(path)
    ids = np.arange(26).reshape(2, 13)
    feeds = {each.name: np.ones_like(ids) if "mask" in each.name else ids for each in session.get_inputs()}
    expected = session.run(None, feeds)[0]
    assert not np.array_equal(open_session(path).run(None, feeds)[0], expected), (
        "only our kernels give these bits"
    )
    return path, feeds, expected


def test_it_passes_the_operator_tests(library):
    files = [f"tests/operators/test_{name}.py" for name in ("agreement", "faulty_nodes", "hard_inputs")]
    run(sys.executable, "-m", "pytest", "-n0", *files, "-k", "not body", f"--library={library}")


def test_python_without_onnxnorm(library, encoder, tmp_path):
    path, feeds, expected = encoder
    np.savez(tmp_path / "feeds.npz", **feeds)
    script = f"""if True:
        import sys, numpy, onnxruntime
        sys.modules["onnxnorm"] = sys.modules["llvmlite"] = None
        options = onnxruntime.SessionOptions()
        options.register_custom_ops_library({str(library)!r})
        session = onnxruntime.InferenceSession({str(path)!r}, options)
        numpy.save({str(tmp_path / "output")!r}, session.run(None, dict(numpy.load(sys.argv[1])))[0])
    """
    run(sys.executable, "-c", script, tmp_path / "feeds.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "output.npy"), expected)


@pytest.mark.skipif(not HEADERS, reason="set ONNXRUNTIME_INCLUDE to the folder of onnxruntime_c_api.h")
def test_the_c_client_as_the_manual_builds_it(library, encoder, tmp_path):
    path, feeds, expected = encoder
    for name, source in (("examples", ROOT / "examples"), (library.name, library), ("fast.onnx", path)):
        (tmp_path / name).symlink_to(source)
    [commands] = re.findall(
        r"```bash\n([^`]*run_model[^`]*)```", (ROOT / "docs/deploying.md").read_text("utf-8")
    )
    run("bash", "-ec", f'cd "$0"; PATH="$1:$PATH"\n{commands}', tmp_path, Path(sys.executable).parent)
    for name, array in feeds.items():
        array.tofile(tmp_path / name)
    inputs = [word for name in feeds for word in ("2x13", tmp_path / name)]
    run(tmp_path / "run_model", library, path, "2", tmp_path / "output", *inputs)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "output", np.float32), expected.ravel())


@needs_extensions
def test_its_operators_can_be_handed_to_extensions(library, tmp_path):
    model, _ = build("ReduceDot", *np.ones((2, 3), np.float32), bodies=False)
    (tmp_path / "dot.onnx").write_bytes(model.SerializeToString())
    script = f"""if True:
        import ctypes, itertools, onnxruntime
        ours, extensions = ctypes.CDLL({str(library)!r}), ctypes.CDLL({_extensions_library()!r})
        ours.OnnxNormCustomOps.restype = ctypes.POINTER(ctypes.c_void_p)
        for operator in itertools.takewhile(bool, ours.OnnxNormCustomOps()):
            extensions.AddExternalCustomOp(ctypes.c_void_p(operator))
        options = onnxruntime.SessionOptions()
        options.register_custom_ops_library(extensions._name)
        session = onnxruntime.InferenceSession({str(tmp_path / "dot.onnx")!r}, options)
        print(*session.run(None, dict(X=[1, 2, 3], Y=[4, 5, 6])))
    """
    assert run(sys.executable, "-c", script) == "32.0"


@pytest.mark.parametrize(
    ("cpu", "name"), [(None, host_targets()[0].name), ("Haswell", "avx2"), ("Nehalem", "generic")]
)
def test_it_picks_the_target_of_the_cpu_that_it_runs_on(library, tmp_path, cpu, name):
    if cpu and platform.machine() != "x86_64":
        pytest.skip("this CPU builds no library for x86-64")
    if cpu and not shutil.which("qemu-x86_64"):
        pytest.skip("needs qemu-user")
    source = tmp_path / "target.c"
    source.write_text(
        "#include <stdio.h>\nconst char *OnnxNormTarget(void); int main() { puts(OnnxNormTarget()); }"
    )
    run("cc", source, library, "-o", tmp_path / "target")
    assert run(*(["qemu-x86_64", "-cpu", cpu] if cpu else []), tmp_path / "target") == name


def test_without_a_linker_the_message_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(linkers, "find_spec", lambda name: None)
    with pytest.raises(onnxnorm.OnnxNormError, match=r"install cc, or run `pip install ziglang`"):
        building.build_library(tmp_path / "lib.so")
    assert not list(tmp_path.iterdir())
