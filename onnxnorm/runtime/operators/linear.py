"""XWPlusB and its gradient."""

from ...jit import Pointer, Value, branch, ceil_div, loop, select, when
from ...kernels.axes import DenseAxes
from ...kernels.dot import reduce_sum
from ...kernels.epilogue import Epilogue
from ...kernels.gemm import gemm
from ...kernels.gemv import gemv
from ...kernels.operands import Left, Matrix, Packed, QuantizedLeft, Shape
from ...ops.schema import BLOCK, PANEL, WeightsFormat
from ..node import Node, Tensor
from ..shapes import Dims
from .broadcasting import add, joint_dims
from .common import clear


def xw_plus_b(node: Node) -> None:
    x, w, bias, residual, scales = node.inputs
    quantized, layout = node.signature.quantized, node.number("weights_format")
    right: Packed | Matrix
    if quantized:
        node.require(layout == WeightsFormat.INT16, "weights_format is {}, expected 3 for an int16 W", layout)
        shape, right = _int16_shape(node, x, w, scales), Packed(w.data.view("int32"), scales.data)
    elif node.variant.form == WeightsFormat.PANELS:
        shape, right = _packed_shape(node, x), Packed(w.data)
        node.require_shape(w, Dims.of(ceil_div(shape.columns, PANEL), shape.depth, PANEL))
    else:
        shape = _matrix_shape(node, x, w, "0, 1 or 2 (3 needs an int16 W)")
        right = Matrix(w.data, layout == WeightsFormat.NK)
        node.require(
            ~node.has("weights_shape"),
            "weights_shape is {}, expected none with weights_format {}",
            node.numbers("weights_shape"),
            layout,
        )
    if not quantized:
        node.require(
            ~scales.given, "WScale has shape {}, expected none with weights_format {}", scales.dims, layout
        )
    dims = x.dims.with_last(shape.columns)
    node.require_shape(bias, Dims.of(shape.columns))
    joint = joint_dims(node, dims, residual)
    y = node.output("Y", joint)
    node.done_if(~y.present)
    apart = residual.given & ~residual.dims.equals(dims)
    product = node.allocate(y.dtype, select(apart, dims.product(), 0)).where(apart, y)
    added = residual.data.where(~apart, Pointer(None))
    epilogue = Epilogue(product, bias.data, added, node.number("activation"))
    for in_place in branch(shape.rows == 1) if isinstance(right, Matrix) else [False]:
        if in_place and isinstance(right, Matrix):
            gemv(node, shape, x.data, right, epilogue)
        else:
            gemm(node, shape, (QuantizedLeft if quantized else Left)(node, shape, x.data), right, epilogue)
    with when(apart):
        add(y, joint, Tensor("Y", product, dims), residual)


def xw_plus_b_grad(node: Node) -> None:
    dy, x, w = node.inputs
    rows, depth, columns = _matrix_shape(node, x, w, "0 or 1")
    node.require_shape(dy, x.dims.with_last(columns))
    dx, dw, db = node.output("dX", x.dims), node.output("dW", w.dims), node.output("dB", Dims.of(columns))
    kn, nothing = node.number("weights_format") == WeightsFormat.KN, Pointer(None, dx.dtype)

    # dX = dY @ W.T, then dW = X.T @ dY or its transpose: a loop, so that one copy of the code serves both.
    for turn in loop(2):
        of_x = turn == 0
        for_x, for_w = (rows, columns, depth), (w.dims.values[0], rows, w.dims.values[1])
        shape = Shape(*(select(of_x, *sizes) for sizes in zip(for_x, for_w, strict=True)))
        with when(dx.where(of_x, dw).present):
            left = Left(node, shape, x.data.where(~of_x & kn, dy.data), transposed=~of_x)
            right = Matrix(w.data.where(of_x, dy.data.where(kn, x.data)), transposed=of_x & kn)
            gemm(node, shape, left, right, Epilogue(dx.where(of_x, dw), nothing, nothing))

    with when(rows == 0):
        clear(db, Dims.of(columns))
    node.done_if(~db.present | (rows == 0))
    axes = DenseAxes()
    axes.enclose(columns, kept=True)
    axes.enclose(rows, kept=False)
    reduce_sum(node, axes, dy.data, db)


def _matrix_shape(node: Node, x: Tensor, w: Tensor, formats: str) -> Shape:
    layout = node.number("weights_format")
    transposed = layout == WeightsFormat.NK
    node.require(
        transposed | (layout == WeightsFormat.KN), f"weights_format is {{}}, expected {formats}", layout
    )
    node.require(w.dims.rank == 2, "W has shape {}, expected rank 2", w.dims)
    along_k = transposed.to("int64")
    return _product_shape(node, x, w.dims.values[along_k], w.dims.values[1 - along_k])


def _packed_shape(node: Node, x: Tensor) -> Shape:
    stated = node.numbers("weights_shape")
    depth, columns = stated.values[0], stated.values[1]
    valid = (stated.rank == 2) & (depth >= 0) & (columns >= 0)
    node.require(valid, "weights_shape is {}, expected [K, N] for packed weights", stated)
    return _product_shape(node, x, depth, columns)


def _int16_shape(node: Node, x: Tensor, w: Tensor, scales: Tensor) -> Shape:
    shape = _packed_shape(node, x)
    panels = ceil_div(shape.columns, PANEL)
    node.require_shape(w, Dims.of(panels, ceil_div(shape.depth, 2), PANEL, 2))
    expected = Dims.of(panels, ceil_div(shape.depth, BLOCK), PANEL)
    node.require(scales.given, "WScale is missing, expected shape {} for an int16 W", expected)
    node.require_shape(scales, expected)
    return shape


def _product_shape(node: Node, x: Tensor, depth: Value, columns: Value) -> Shape:
    node.require(x.dims.rank >= 1, "X has rank {}, expected at least 1", x.dims.rank)
    complaint = "X has shape {} and so K = {}, expected W's K = {}"
    node.require(x.dims.last == depth, complaint, x.dims, x.dims.last, depth)
    return Shape(x.dims.leading.product(), depth, columns)
