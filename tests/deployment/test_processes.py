"""The plugin among threads, processes and other operators. Each script runs in an interpreter of its own."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from marks import needs_extensions

SAMPLE = Path(__file__).parents[2] / "models/encoder.onnx"
PRELUDE = """
import numpy as np, onnxruntime as ort, onnxnorm, harness

x = np.random.default_rng(0).standard_normal((300, 256), np.float32)
model, feeds = harness.build("LayerNorm", x, bodies=False, outputs=["Y"])  # no body: only a kernel can run it
expected = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)

def open_session(threads=2):
    return harness.open_session(model, onnxnorm.register, threads)

def is_right(session=None):
    return np.allclose((session or open_session()).run(None, feeds)[0], expected, atol=1e-5)
"""


@pytest.fixture
def run(tmp_path):
    def run(script):
        path = tmp_path / "script.py"
        tests = Path(__file__).parents[1]
        path.write_text(
            f"import sys; sys.path.insert(0, {str(tests)!r})\n{PRELUDE}\n{textwrap.dedent(script)}"
        )
        result = subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run


def test_workers_after_fork_and_spawn(run):
    script = """
        import multiprocessing

        def work(_):
            return is_right() and onnxnorm.reduce_dot([1, 2], [3, 4]) == 11  # compiled only in the child

        if __name__ == "__main__":
            assert is_right()
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(2) as pool:
                    print(all(pool.map(work, range(4))))
    """
    assert run(script).split() == ["True", "True"]


def test_threads_open_close_and_share_sessions(run):
    script = """
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(8) as pool:
            print(all(pool.map(is_right, [None] * 64)), all(pool.map(is_right, [open_session()] * 500)))
    """
    assert run(script) == "True True"


def test_python_is_not_entered_during_a_run(run):
    script = """
        session, entered = open_session(1), []
        assert is_right(session)  # onnxruntime looks NumPy up in its first run
        sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_filename))
        session.run(None, feeds)
        sys.setprofile(None)
        print(entered != [], [name for name in entered if "onnxruntime" not in name])
    """
    assert run(script) == "True []"


@needs_extensions
@pytest.mark.parametrize("entry_point", ["AddExternalCustomOp", "Absent"])  # as it is on Windows
def test_beside_the_operators_of_extensions_and_of_the_user(run, entry_point):
    script = """
        import onnx, onnxnorm.runtime.plugin
        onnxnorm.runtime.plugin._ENTRY_POINT = "ENTRY"
        sys.modules["torch"] = sys.modules["transformers"] = None  # slow to import, and not needed
        from onnxruntime_extensions import PyCustomOpDef, onnx_op

        @onnx_op(op_type="Halve", inputs=[PyCustomOpDef.dt_float], outputs=[PyCustomOpDef.dt_float])
        def halve(values):
            return values / 2

        mixed = onnx.parser.parse_model('''
            <ir_version: 10, opset_import: ["": 21, "ai.onnx.contrib": 1]>
            mixed (float[2] x, string[1] word) => (float[2] y, string[1] loud) {
                normal = ai.onnx.contrib.LayerNorm <epsilon = 0.0> (x)
                y = ai.onnx.contrib.Halve(normal)
                loud = ai.onnx.contrib.StringUpper(word)
            }''')
        session = harness.open_session(mixed, lambda options: [onnxnorm.register(options) for _ in range(2)])
        print(*session.run(None, {"x": np.float32([1, 3]), "word": np.array(["hi"])}))
    """
    assert run(script.replace('ENTRY"', f'{entry_point}"')) == "[-0.5  0.5] ['HI']"


UNCONVERTED = """
        import onnxruntime, warnings
        path = "SAMPLE"
        names = [each.name for each in ort.InferenceSession(path).get_inputs()]
        ids = {name: np.ones((1, 4), np.int64) for name in names}

        def complaints(options=None, path=path):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                found = onnxnorm.InferenceSession(path, options).run(None, ids)[0]
            assert np.allclose(found, ort.InferenceSession(path).run(None, ids)[0], atol=1e-5)
            return [str(each.message) for each in caught]

        sys.modules["torch"] = sys.modules["transformers"] = None
        import onnxruntime_extensions as extensions
""".replace("SAMPLE", SAMPLE.as_posix())


@needs_extensions
def test_options_that_already_hold_extensions(run):
    script = """
        for _ in range(2):  # before that library has our operators, and after
            options = ort.SessionOptions()
            options.register_custom_ops_library(extensions.get_library_path())
            print(len(complaints(options)), len(complaints()))
    """
    assert run(UNCONVERTED + script).split() == ["1", "0", "0", "0"]


@needs_extensions
def test_an_onnx_op_with_the_name_of_one_of_ours(run, tmp_path):
    script = f"""
        onnxnorm.convert(path, converted := {str(tmp_path / "fast.onnx")!r})
        extensions.onnx_op(op_type="LayerNorm")(lambda x: x + 1)
        print(*complaints(), *complaints(path=converted), sep="\\n")
        theirs = onnxnorm.InferenceSession(model.SerializeToString()).run(None, feeds)[0]
        assert np.array_equal(theirs, x + 1)
        ort.SessionOptions().register_custom_ops_library(extensions.get_library_path())
        try:
            onnxnorm.register(ort.SessionOptions())
        except onnxnorm.OnnxNormError as error:
            print(error)
    """
    assert ["@onnx_op is named LayerNorm" in line for line in run(UNCONVERTED + script).splitlines()] == [
        True
    ] * 3


@pytest.mark.parametrize(
    "moment", ["import onnxnorm.session.entries", "subprocess.Popen", "pickle.find_class"]
)
def test_a_fork_while_another_thread_opens_the_first_session(moment, tmp_path, monkeypatch):
    """In an import, with the converting process half started, and with the cache's lock held."""
    script = f"""if True:
        import os, signal, sys, threading, time, onnxnorm

        def pause(event, arguments):
            if {moment!r} in (event, event == "import" and "import " + arguments[0]) and not reached.is_set():
                reached.set()
                time.sleep(0.3)

        reached = threading.Event()
        sys.addaudithook(pause)
        thread = threading.Thread(target=lambda: onnxnorm.InferenceSession(sys.argv[1]))
        thread.start()
        assert reached.wait(60)
        if not os.fork():
            signal.alarm(60)
            onnxnorm.InferenceSession(sys.argv[1])
            os._exit(0)
        thread.join()
        sys.exit(os.wait()[1] != 0)
    """
    monkeypatch.setenv("ONNXNORM_CACHE", str(tmp_path))
    assert subprocess.run([sys.executable, "-c", script, SAMPLE], timeout=120).returncode == 0


def test_sessions_work_while_the_interpreter_exits(run):
    script = """
        import atexit

        atexit.register(lambda: print(is_right(kept), is_right()))
        kept = open_session()
    """
    assert run(script) == "True True"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat(run):
    script = """
        def heap():
            return next(int(line.split()[1]) for line in open("/proc/self/status") if "RssAnon" in line)

        # float16 takes scratch memory, and a wrong K the path of an error.
        ones = np.ones((8, 8), np.float16)
        model, feeds = harness.build("XWPlusB", ones, ones, bodies=False, shapes="symbolic")
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        onnxnorm.register(options)

        def work(sessions, runs):
            for _ in range(sessions):
                session = ort.InferenceSession(model.SerializeToString(), options)
                for _ in range(runs):
                    session.run(None, feeds)
                try:
                    session.run(None, feeds | {"X": np.ones((8, 9), np.float16)})
                except Exception as error:
                    assert "K = 9" in str(error)

        work(50, 100)
        before = heap()
        work(1000, 100)
        print(heap() - before)
    """
    assert int(run(script)) < 1024  # kB


def test_without_extensions_our_own_library_registers_the_kernels(run):
    script = """
        sys.modules["onnxruntime_extensions"] = None
        print(is_right(), is_right(), onnxnorm.runtime.plugin.describe()["registered by"])
    """
    assert run(script) == "True True onnxnorm's own library"
