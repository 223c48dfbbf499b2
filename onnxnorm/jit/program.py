"""A unit of compilation, and the place in it where code is being written."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from .targets import Target, host_architecture, host_triple

POINTER = ir.PointerType()
WORD = ir.IntType(64)

_program: ContextVar[Program] = ContextVar("program")
_frame: ContextVar[Frame] = ContextVar("frame")


class Program:
    """The functions and constants defined inside `with Program(target):`."""

    def __init__(self, target: Target, triple: str = "") -> None:
        """By default it is for this system, or for Linux on another architecture."""
        is_native = target.architecture == host_architecture()
        self.target = target
        self.triple = triple or (host_triple() if is_native else f"{target.architecture}-unknown-linux-gnu")
        self.module = ir.Module()
        self.subroutines: dict[Hashable, Any] = {}

    def __enter__(self) -> Program:
        self._token = _program.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _program.reset(self._token)

    def object_code(self) -> bytes:
        module, machine = self._optimised()
        return machine.emit_object(module)

    def assembly(self) -> str:
        module, machine = self._optimised()
        return machine.emit_assembly(module)

    def _optimised(self) -> tuple[llvm.ModuleRef, llvm.TargetMachine]:
        machine = _machine(self.target, self.triple)
        self.module.triple, self.module.data_layout = machine.triple, str(machine.target_data)
        module = llvm.parse_assembly(str(self.module), llvm.create_context())
        module.verify()
        # Kernels are vectorised and unrolled as written. LLVM's full pipeline would only double the wait.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        return module, machine


def _machine(target: Target, triple: str) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    # Without that hint LLVM splits most of AVX-VNNI's dot products back into two instructions.
    tuning = ["fast-dpwssd"] if target.architecture == "x86_64" else []
    features = ",".join(f"+{feature}" for feature in (*target.features, *tuning))
    return llvm.Target.from_triple(triple).create_target_machine(
        features=features, reloc="pic", codemodel="small"
    )


class Frame:
    """A function being written. A nested one reads its `parent`'s values through its first argument."""

    def __init__(self, function: ir.Function, parent: Frame | None = None) -> None:
        self.function = function
        self.parent = parent
        self.captured: dict[Any, Any] = {}
        self.prologue = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.prologue.position_before(self.prologue.branch(self.builder.block))

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _frame.set(self)
        try:
            yield
        finally:
            _frame.reset(token)

    def reach(self, node: Any, owner: Frame | None) -> Any:
        """`node`, which `owner` computed, as this function sees it."""
        if owner is None or owner is self:
            return node
        assert self.parent and not isinstance(node.type, ir.VectorType), "only scalars enter a task"
        outer = self.parent.reach(node, owner)
        if outer not in self.captured:
            slot = self.prologue.gep(self.function.args[0], [WORD(len(self.captured))], source_etype=WORD)
            self.captured[outer] = self.prologue.load(slot, typ=node.type)
        return self.captured[outer]

    def allocate(self, kind: ir.Type, alignment: int) -> Any:
        slot = self.prologue.alloca(kind)
        slot.type, slot.align = POINTER, alignment
        return slot


def current_program() -> Program:
    return _program.get()


def current_target() -> Target:
    return _program.get().target


def current_frame() -> Frame:
    return _frame.get()


def builder() -> ir.IRBuilder:
    return _frame.get().builder


def call_named(name: str, result: ir.Type, arguments: Sequence[Any], fixed: int | None = None) -> Any:
    """Calls an intrinsic or an external function. `fixed` counts a variadic one's fixed parameters."""
    module = current_program().module
    if name not in module.globals:
        parameters = [argument.type for argument in arguments[:fixed]]
        ir.Function(module, ir.FunctionType(result, parameters, var_arg=fixed is not None), name)
    return builder().call(module.globals[name], arguments)
