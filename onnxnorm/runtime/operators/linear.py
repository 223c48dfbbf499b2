"""XWPlusB, its gradient, and the two operators that serve it."""

from ...jit import ADDRESS, Pointer, Value, Variable, branch, lift, loop, parallel, select, stack, when
from ...kernels.axes import DenseAxes
from ...kernels.flags import RowList
from ...kernels.norms.dot import reduce_sum
from ...kernels.products import in_place
from ...kernels.products.block import Lines
from ...kernels.products.epilogue import Layer, Parted
from ...kernels.products.gemm import Extents, gemm
from ...kernels.products.lookup import read_column
from ...kernels.products.micro import micro_kernel
from ...kernels.products.rotated import rotate_group
from ...kernels.products.rounded import RoundedRows, Rounding, to_int16
from ...kernels.products.rows import float_slabs, round_all, rounded_slabs
from ...kernels.products.weights import Matrix
from ...ops.formats import INT15, LIMITS, Format
from ...ops.packing import PANEL
from ...ops.schema import MAX_RANK
from ..node import Node, Tensor
from ..shapes import Dims
from .broadcasting import add, joint_dims
from .common import clear
from .flags import row_flags
from .weights import Checked, packed_weights, plain_weights

_THREADED_ELEMENTS = 16 << 10


def xw_plus_b(node: Node) -> None:
    x, residual, layout = node["X"], node["Residual"], node.form.weights
    weights = plain_weights(node) if layout is None else packed_weights(node, layout)
    extents = Extents(_rows(node, x, weights.depth), weights.depth, weights.columns)
    node.require_shape(node["B"], Dims.of(extents.columns))
    widths, gated = _part_widths(node, extents.columns), node.number("gated") != 0
    dims = x.dims.with_last(widths.values[0])
    joint = joint_dims(node, dims, residual)
    y = node.output("Y", joint)
    flags = row_flags(node, joint.leading.product())
    outputs = stack(ADDRESS, len(node.operator.outputs))
    for index, port in enumerate(node.operator.outputs[1:], 1):
        with when(~gated & (widths.rank > index)):
            other = node.output(port.name, x.dims.with_last(widths.values[index]))
            node.require(
                other.present | ~y.present, f"{port.name} is absent, expected one output for each part"
            )
            outputs[index] = other.address
    node.done_if(~y.present)
    apart = residual.given & ~residual.dims.equals(dims)
    product = node.allocate(y.dtype, select(apart, dims.product(), 0)).where(apart, y)
    added = residual.data.where(~apart, Pointer(None))
    wanted = flags._replace(start=flags.start.where(~apart, Pointer(None))).listed(node, extents.rows)
    layer = Layer(
        product, extents.columns, node["B"].data, added, node.number("activation"), places=wanted.numbers
    )
    if isinstance(weights, Matrix):
        _times_plain(node, x.data, wanted, weights, layer)
    elif layout is not None:
        outputs[0], outputs[1] = product.address, select(gated, product.address, outputs[1])
        bounds = Dims.of(0)
        for part, width in widths.each():
            bounds.values[part + 1] = bounds.values[part] + width
        parted = Parted(
            layer._replace(scale=weights.scale, is_coarse=layout.products == "int8"),
            outputs,
            bounds.values,
            widths.rank,
            gated,
        )
        extents = extents._replace(columns=select(gated, widths.values[0], extents.columns))
        _times_packed(node, x.data, wanted, extents, layout, weights, parted)
    with when(apart):
        add(y, joint, Tensor("Y", product, dims), residual)
    outputs[0] = y.address
    for part in loop(select(gated, 1, widths.rank)):
        size = select(part == 0, joint.product(), extents.rows * widths.values[part])
        flags.clear_others(node, Pointer(outputs[part], y.dtype), size)


def _part_widths(node: Node, columns: Value) -> Dims:
    split, gated, widths = node.numbers("split"), node.number("gated") != 0, Dims.of(columns)
    is_split = node.has("split")
    with when(is_split | gated):
        can_part = node.form.weights is not None and node["X"].data.dtype == node["X"].data.arithmetic
        node.require(lift(can_part), "split or gated is set, expected packed weights and no 16-bit X for it")
        node.require(
            ~(is_split & (gated | node["Residual"].given)), "split is set, expected no gate or Residual"
        )
    with when(gated):
        complaint = f"gated is set and N is {{}}, expected a multiple of {2 * PANEL}"
        node.require(columns % (2 * PANEL) == 0, complaint, columns)
        widths.values[0] = widths.values[1] = columns // 2
    with when(is_split):
        total, valid = Variable(0), Variable((split.rank == 2) | (split.rank == 3))
        for index, width in split.each():
            valid.value &= (total.value % PANEL == 0) & (width > 0) & (width <= columns)
            widths.values[index], total.value = width, total.value + width
        complaint = (
            f"split is {{}}, expected 2 or 3 sizes that add up to {{}} and start at multiples of {PANEL}"
        )
        node.require(valid.value & (total.value == columns), complaint, split, columns)
    return widths._replace(rank=select(is_split, split.rank, select(gated, 2, 1)))


def _times_plain(node: Node, x: Pointer, wanted: RowList, w: Matrix, layer: Layer) -> None:
    for few in branch((wanted.size <= in_place.FEW_ROWS) & ~wanted.numbers.present):
        if few:
            in_place.few_rows(node, x, wanted.size, w, layer)
        else:
            gemm(
                node,
                micro_kernel("floats", x.dtype),
                float_slabs(node, x, wanted, w.depth),
                w,
                w.columns,
                layer,
            )


def _times_packed(
    node: Node, x: Pointer, wanted: RowList, extents: Extents, layout: Format, weights: Checked, layer: Parted
) -> None:
    (rows, depth, columns), kernel = extents, micro_kernel(layout.products, x.dtype)
    if kernel.rounds:
        ready = node["Rounded"]
        node.require(
            ~ready.given | (layout == INT15),
            f"Rounded is given, expected none with weights_format {layout.number}",
        )
        node.require_shape(ready, Dims.of(RoundedRows.size(kernel, rows, depth)))
        slabs = rounded_slabs(node, kernel, _rounding(layout), x, wanted, depth, weights.factors, ready.data)
        gemm(node, kernel, slabs, weights.w, columns, layer)
        return
    for thin in branch((layer.size == 1) & ~wanted.numbers.present & in_place.is_thin(extents, kernel.dtype)):
        if thin:
            in_place.few_columns(node, x, extents, weights.w.panels, layer.layer)
        else:
            gemm(node, kernel, float_slabs(node, x, wanted, depth), weights.w, columns, layer)


def _rounding(layout: Format) -> Rounding:
    return rotate_group if layout.products == "int8" else to_int16(LIMITS[layout.products].x)


def round_rows(node: Node) -> None:
    x, factors = node.inputs
    depth, kernel = factors.dims.product(), micro_kernel(INT15.products)
    node.require_shape(factors, Dims.of(depth))
    rows = _rows(node, x, depth)
    size = RoundedRows.size(kernel, rows, depth)
    words = node.output("Rounded", Dims.of(size))
    node.done_if(~words.present)
    rounded = RoundedRows.at(kernel, words, rows, depth)
    round_all(node, rounded, _rounding(INT15), Lines(x.data, depth).at, rows, factors.data)


def embedding(node: Node) -> None:
    assert node.form.weights is not None
    indices, (w, _, columns, scale, factors) = node["Indices"], packed_weights(node, node.form.weights)
    node.require(
        indices.dims.rank < MAX_RANK,
        f"Indices has rank {{}}, expected less than {MAX_RANK}",
        indices.dims.rank,
    )
    count = indices.dims.product()
    for position in loop(count):
        index = indices.data[position]
        complaint = "Indices holds {}, expected {} to {}"
        node.require((index >= -columns) & (index < columns), complaint, index, -columns, columns - 1)
    y = node.output("Y", indices.dims.followed_by(w.depth))
    node.done_if(~y.present)
    for position in parallel(node.pool, count, count * w.depth >= _THREADED_ELEMENTS):
        index = indices.data[position]
        read_column(y + position * w.depth, w, select(index < 0, index + columns, index), scale, factors)


def xw_plus_b_grad(node: Node) -> None:
    dy, x, w = node.inputs
    depth, columns, transposed = plain_weights(node)[1:4]
    rows, kn = _rows(node, x, depth), ~transposed
    node.require_shape(dy, x.dims.with_last(columns))
    dx, dw, db = node.output("dX", x.dims), node.output("dW", w.dims), node.output("dB", Dims.of(columns))

    # dX = dY @ W.T, then dW = X.T @ dY or its transpose: a loop, so that one copy of the code serves both.
    for turn in loop(2):
        of_x = turn == 0
        for_x, for_w = (rows, columns, depth), (w.dims.values[0], rows, w.dims.values[1])
        m, k, n = (select(of_x, *sizes) for sizes in zip(for_x, for_w, strict=True))
        with when(dx.where(of_x, dw).present):
            slabs = float_slabs(
                node, x.data.where(~of_x & kn, dy.data), RowList.first(m), k, transposed=~of_x
            )
            right = Matrix(w.data.where(of_x, dy.data.where(kn, x.data)), k, n, transposed=of_x & kn)
            gemm(node, micro_kernel("floats", dx.dtype), slabs, right, n, Layer(dx.where(of_x, dw), n))

    with when(rows == 0):
        clear(db, Dims.of(columns))
    node.done_if(~db.present | (rows == 0))
    axes = DenseAxes()
    axes.enclose(columns, kept=True)
    axes.enclose(rows, kept=False)
    reduce_sum(node, axes, dy.data, db)


def _rows(node: Node, x: Tensor, depth: Value) -> Value:
    node.require(x.dims.rank >= 1, "X has rank {}, expected at least 1", x.dims.rank)
    complaint = "X has shape {} and so K = {}, expected W's K = {}"
    node.require(x.dims.last == depth, complaint, x.dims, x.dims.last, depth)
    return x.dims.leading.product()
