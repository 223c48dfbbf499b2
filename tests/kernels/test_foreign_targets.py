"""Targets that this machine may not execute: all compile, and the Arm code runs under an emulator."""

import re
import shutil
import subprocess
from itertools import zip_longest

import numpy as np
import pytest
import reference
from harness import signature_of

from onnxnorm.arrays.calling import run, settings_of
from onnxnorm.jit import (
    ADDRESS,
    INT8,
    INT32,
    INT64,
    TARGETS,
    Pointer,
    Program,
    Record,
    call,
    constant_array,
    define,
    external,
    libc,
    lift,
    stack,
)
from onnxnorm.jit.targets import host_targets
from onnxnorm.ops import formats, packing
from onnxnorm.ops.formats import INT15, LOSSLESS
from onnxnorm.ops.schema import OPERATORS
from onnxnorm.runtime.abi import ABSENT, Call
from onnxnorm.runtime.operators import program_for
from onnxnorm.runtime.signatures import Signature

WIDEST_MULTIPLY = {
    "avx512amd": r"vpdpwssd.*zmm",
    "avx512vnni": r"vpdpwssd.*zmm",
    "avx512": r"vpmaddwd.*zmm",
    "avx2vnni": r"vpdpwssd.*ymm",
    "avx2": r"vpmaddwd.*ymm",
    "generic": r"pmaddwd.*xmm",
    "neondot": r"smlal.*\.4s",
    "neon": r"smlal.*\.4s",
}
WIDEST_BYTES = WIDEST_MULTIPLY | {
    "avx512amd": r"vpdpbusd.*zmm",
    "avx512vnni": r"vpdpbusd.*zmm",
    "avx512": r"vpmaddubsw.*zmm",
    "avx2vnni": r"vpdpbusd.*ymm",
    "avx2": r"vpmaddubsw.*ymm",
    "neondot": r"sdot.*\.16b",
}


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_uses_its_widest_products_of_bytes(name):
    signature = Signature(OPERATORS["XWPlusB"], "float32", "int8")
    assert re.search(
        WIDEST_BYTES[name], program_for(signature.variant(signature.forms[0], TARGETS[name])).assembly()
    )


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_uses_its_widest_integer_products(name):
    signature = Signature(OPERATORS["XWPlusB"], "float32", "int16")
    variant = signature.variant(signature.form_for({"weights_format": INT15.number}), TARGETS[name])
    assembly = program_for(variant).assembly()
    assert re.search(WIDEST_MULTIPLY[name], assembly)
    assert len(set(re.findall(r"dpwssd|pmaddwd|smlal|\bmla\b", assembly))) == 1, (
        "some products take a slower form"
    )


def embedded(data):
    return constant_array(np.frombuffer(data + bytes(8 - len(data) % 8), np.int64).tolist())


def run_on_arm(folder, name, inputs, attributes, shapes, target="neon"):
    """Links the operator with a `main` that holds its inputs and prints its outputs."""
    signature = signature_of(name, inputs)
    settings, variant = (
        settings_of(signature, attributes),
        signature.variant(signature.form_for(attributes), TARGETS[target]),
    )
    outputs = [
        np.empty(shape, dtype.name) for shape, dtype in zip(shapes, signature.output_dtypes, strict=False)
    ]
    offsets = np.cumsum([0] + [output.nbytes for output in outputs]).tolist()

    def output(results, index, dims, rank, data):
        Pointer(data, ADDRESS)[0] = (Pointer(results) + constant_array(offsets)[index]).address

    def main():
        request, results = Record(Call), stack(INT8, offsets[-1])
        request.settings, request.caller = embedded(bytes(settings)).address, results.address
        request.output = define(output, None, ADDRESS, INT64, ADDRESS, INT64, ADDRESS)
        request.parallel_for = Pointer(None).address
        for index, array in zip_longest(range(len(signature.operator.inputs)), inputs):
            port = request.inputs[index]
            port.data, port.rank = Pointer(None).address, ABSENT
            if array is not None:
                port.data, port.rank = embedded(array.tobytes()).address, array.ndim
                port.dims = constant_array(array.shape).address
        failed = call(operator, INT64, request.address)
        libc("write", INT64, lift(1, INT32), results, offsets[-1])
        return failed

    with Program(variant.target) as program:
        operator = external(variant.symbol)
        define(main, INT64, exported_as="main")
    (folder / "main.o").write_bytes(program.object_code())
    (folder / "operator.o").write_bytes(program_for(variant).object_code())
    subprocess.run(["aarch64-linux-gnu-gcc", "-static", "main.o", "operator.o"], cwd=folder, check=True)
    printed = subprocess.run(["qemu-aarch64", folder / "a.out"], capture_output=True, check=True).stdout
    return [
        np.frombuffer(printed, like.dtype, like.size, offset).reshape(like.shape)
        for like, offset in zip(outputs, offsets, strict=False)
    ]


def arm_cases():
    generator = np.random.default_rng(0)
    x, y, w, row = (
        generator.standard_normal(shape, np.float32) for shape in ((7, 275), (7, 275), (275, 37), 275)
    )
    integers, scales = packing.quantize(w)
    yield "LayerNorm", [x, row, row, y], {"activation": "gelu"}, 4e-6
    yield "LayerNorm", [x.astype(np.float16), row.astype(np.float16)], {"axis": (0, 1)}, 6e-4
    yield "LayerNormGrad", [y, x, row], {}, 4e-6
    yield "XWPlusB", [x, packing.pack(w)], {"weights_format": 2, "weights_shape": w.shape}, 4e-6
    yield "XWPlusB", [x, integers, None, None, scales], {"weights_format": 3, "weights_shape": w.shape}, 3e-4
    for layout, tolerance in ((INT15, 3e-4), *((each, 4e-6) for each in LOSSLESS)):
        w_stored, *scales = layout.pack(w).values()
        yield (
            "XWPlusB",
            [x, w_stored, None, None, *scales],
            {"weights_format": layout.number, "weights_shape": w.shape},
            tolerance,
        )
    q, k, v = generator.standard_normal((3, 1, 2, 70, 11), np.float32)
    yield "Attention", [q, k, v, row[:70]], {"scale": 0.25}, 4e-6
    causal = [None, None, np.tri(70, dtype=bool), np.array(-np.inf, "f")]
    yield "Attention", [q, k, v, *causal], {"softcap": 2.0}, 4e-6
    yield "Rotary", [q[..., :10].copy(), row[:10], row[10:20]], {"interleaved": 1}, 4e-6
    yield "Attention", [q[:, :, :2], k, v], {"scale": 0.25}, 4e-6
    yield "Attention", [q, k, v, row[:70]], {"scale": 0.25, "precision": "fast"}, 2 * 3e-4
    image, filters = x[:, :270].reshape(1, 5, 18, 21), w[:45]
    stored = {"kernel_shape": (3, 3), "weights_format": 2, "weights_shape": filters.shape}
    yield "Convolution", [image, packing.pack(filters)], stored, 4e-6
    yield "Resample", [image], {"scales": (2, 3)}, 4e-6
    yield "XWPlusBGrad", [x @ w, x, w], {}, 4e-6
    yield "ReduceDot", [x.astype(np.float64), y.astype(np.float64)], {"axis": 0}, 1e-13
    yield "ReduceDotGrad", [row, x, y], {"axis": 0}, 4e-6


emulated = pytest.mark.skipif(
    TARGETS["neon"] in host_targets()
    or not all(map(shutil.which, ("qemu-aarch64", "aarch64-linux-gnu-gcc"))),
    reason="this CPU runs the target in the other tests"
    if TARGETS["neon"] in host_targets()
    else "needs qemu-user and gcc-aarch64-linux-gnu",
)


@pytest.mark.deployment
@emulated
@pytest.mark.parametrize("target", ["neon", "neondot"])
def test_arm_code_gives_the_same_bits_in_int8(tmp_path, target):
    generator = np.random.default_rng(0)
    x, w = (generator.standard_t(3, shape).astype("f") for shape in ((23, 200), (200, 37)))
    stored, *scales = formats.INT8.pack(w).values()
    inputs, attributes = [x, stored, None, None, *scales], {"weights_format": 7, "weights_shape": w.shape}
    expected = run(signature_of("XWPlusB", inputs), inputs, ("Y2", "Y3"), **attributes)
    np.testing.assert_array_equal(
        run_on_arm(tmp_path, "XWPlusB", inputs, attributes, [(23, 37)], target), expected
    )


@pytest.mark.deployment
@emulated
@pytest.mark.parametrize(("name", "inputs", "attributes", "tolerance"), list(arm_cases()))
def test_arm_code_gives_the_reference(tmp_path, name, inputs, attributes, tolerance):
    expected = reference.BY_OPERATOR[name](*inputs, **attributes)
    found = run_on_arm(tmp_path, name, inputs, attributes, [each.shape for each in expected])
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 0, tolerance * np.abs(theirs).max(initial=1))
