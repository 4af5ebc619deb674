"""Applies a row of the op table to the model."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.autograd.graph import History, LayerOrigin, Memory, Node, Restriction, Write
from gradguard.autograd.tape import Operand
from gradguard.gaps import Reason
from gradguard.guards import FALSE, FREE, OPAQUE, TRUE, Guard
from gradguard.hazards import CutKind, Role
from gradguard.interpreter.choice import Choice, for_each_option
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Scalar
from gradguard.interpreter.values import Const, Value, constant
from gradguard.library.state import Addition, torch_state
from gradguard.library.tensor import derivations, devices, grad_attribute, shapes, tensors
from gradguard.library.tensor.geometry import Geometry, dense, product_copies
from gradguard.library.tensor.op_table import Op, Result, Saved, names
from gradguard.library.tensor.operands import Tensors, one_tensor, operand_tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine
    from gradguard.library.tensor.tensors import Tensor

# Views that keep a tensor contiguous, those that show all of it, and those that repeat it.
_RESHAPES = names("""view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze
    Flatten Unflatten""")
_TRANSPOSES = ("t", "T", "mT", "transpose", "permute")
_PRODUCTS = ("matmul", "linear", "Linear")
_EXPANSIONS = ("expand", "expand_as", "broadcast_to")
_RETURN_ITSELF = ("contiguous", "Identity", "pos", "positive", "resolve_conj", "resolve_neg")
_REARRANGE = ("t_", "transpose_", "swapdims_", "swapaxes_", "squeeze_", "unsqueeze_", "as_strided_")
# Their result is contiguous whatever the input's layout; most others keep it.
_FRESH_LAYOUT = ("linear", "mm", "matmul", "embedding", "cat", "stack", "contiguous", "reshape")
# Autocast hands these their inputs as they are; the others may get, and save, a cast copy.
_NEVER_CAST = names("""mul rmul div truediv where masked_fill gather index_select embedding abs sin
    cos clamp relu leaky_relu leakyrelu relu6 elu gelu silu mish hardtanh hardswish""")
# It may widen the half-precision inputs of these, but leaves float32 as it is.
_KEEP_FULL_PRECISION = names("""add radd sub rsub mul rmul div truediv embedding dropout layernorm
    groupnorm rmsnorm batchnorm batchnorm1d batchnorm2d batchnorm3d pow rsqrt mean""")
_TAKES_CLASSES = ("crossentropy", "nllloss")
_REFUSES_MIXED = re.compile(r"(?i)linear|conv|r?matmul|b?mm$|lstm|gru|rnn|embedding")
_AFTER_ATTENTION = ("value", "out_proj.weight", "out_proj.bias")
_DATA = ("item", "tolist", "any", "all", "equal", "allclose")
# Their backward only compares what they saved, so no second-order gradient flows to that.
_PIECEWISE = re.compile(r"(clamp|clip|f?max|f?min|amax|amin|median|nan_to_num|frac|i?mod|remain)")
# Given no batch dimension, these add one and return a squeezed view.
_UNBATCHED_RANKS = {
    **{f"{conv}{count}d": count + 1 for conv in ("conv", "Conv") for count in (1, 2, 3)},
    **dict.fromkeys(("RNNCell", "GRUCell", "LSTMCell"), 1),
}


class Results(SequenceValue):
    """A tuple whose items also have names, as that of `max(dim)`."""

    __slots__ = ()

    def attr(self, m: Machine, name: str) -> Value:
        position = {"values": 0, "indices": 1}.get(name)
        return super().attr(m, name) if position is None else self.item(m, Const(position))


class Application:
    """One operation on its bound arguments."""

    __slots__ = (
        "bound",
        "found",
        "geometry",
        "m",
        "name",
        "needs",
        "node",
        "op",
        "origin",
        "requires",
    )

    def __init__(
        self,
        m: Machine,
        name: str,
        op: Op,
        bound: dict[str, Value],
        origin: LayerOrigin | None = None,
    ) -> None:
        self.m, self.name, self.op, self.bound, self.origin = m, name, op, bound, origin
        self.found: dict[str, Tensors] = {}
        self.needs: dict[str, Guard] = {}
        self.node: Node | None = None
        self.geometry: Geometry | None = None  # of the result
        self.requires = FALSE

    def run(self) -> Value:
        m, op = self.m, self.op
        first = op.arguments[0].lstrip("*") if op.arguments else ""
        aliases = first in op.writes or op.results[0].kind in ("view", "maybe-view")
        if aliases and type(choice := self.bound.get(first)) is Choice:
            return choice.spread(m, lambda option: self._with(first, option))
        subject = (
            one_tensor(m, self.bound.get(first)) if first in op.differentiable or aliases else None
        )
        if op.results[0].kind == "python" and not op.writes:
            answer = Scalar(FREE if self.name in _DATA and not self._tests_state() else OPAQUE)
            answer.source = self._only_source()
            if self.name in ("item", "tolist"):
                derivations.record(m, answer, self.name, self.bound, "number")
            return answer
        if aliases and subject is None and op.results[0].kind == "view":
            return m.unknown()
        if not op.many and (subject is None or subject.geometry):
            self.geometry = self._infer_geometry(first in op.writes)
        if subject and first not in op.writes and (view := self._as_view(subject)):
            return view
        self._record()
        for name in op.writes:
            for tensor, guard in self.operand(name):
                m.under(guard, self._write, tensor, name == first)
        if subject and first in op.writes:
            outputs = [subject]
        else:
            outputs = [self._fresh(result, subject) for result in op.results]
        if self.node:
            self._save_results(outputs)
            if self.name in derivations.JOINING and (made := outputs[0].history.derivation):
                torch_state(m).additions.append(Addition(made, self.node, m.moment()))
            if self.name == "MultiheadAttention" and len(outputs) == 2:
                return Results(m, "tuple", [outputs[0], self._attention_weights()])
        if op.many:
            return SequenceValue(
                m, "tuple", [outputs[0], self._fresh(op.results[0], subject)], open=True
            )
        return outputs[0] if len(outputs) == 1 else Results(m, "tuple", outputs)

    def operand(self, name: str) -> Tensors:
        found = self.found.get(name)
        if found is None:
            whole, _, position = name.partition(":")
            value = self.bound.get(whole)
            if position and value is not None:
                value = for_each_option(
                    self.m, value, lambda v: v.item(self.m, Const(int(position)))
                )
            found = self.found[name] = [] if value is None else operand_tensors(self.m, value)
        return found

    def _with(self, name: str, value: Value) -> Value:
        return Application(
            self.m, self.name, self.op, {**self.bound, name: value}, self.origin
        ).run()

    def _attention_weights(self) -> Value:
        """They get a node of their own, as a backward from them runs only a part of the layer."""
        op = self.op._replace(
            differentiable=tuple(n for n in self.op.differentiable if n not in _AFTER_ATTENTION),
            saves=tuple(saved for saved in self.op.saves if saved.what not in _AFTER_ATTENTION),
            results=self.op.results[1:],
        )
        return Application(self.m, self.name, op, self.bound, self.origin).run()

    def _infer_geometry(self, is_in_place: bool) -> Geometry | None:
        if is_in_place and self.name not in _REARRANGE:
            return None
        if self.m.repeating and "cat" in self.name:
            return None  # the result may grow with each pass of the loop
        return shapes.result_of(self.name, shapes.Call(self.op, self.bound))

    def _as_view(self, subject: Tensor) -> Value | None:
        m, op, name, geometry = self.m, self.op, self.name, self.geometry
        result = op.results[0]
        fits = geometry.strides is not None if geometry else subject.layout == tensors.CONTIGUOUS
        is_sure = result.view_if_contiguous and fits and "memory_format" not in self.bound
        if not (result.kind == "view" or is_sure) or op.writes:
            return None
        if not op.differentiable:
            return derivations.record(m, subject.detach(m), name, self.bound, "detach")
        if op.many:
            return self._pieces(subject)
        is_flat = name.lower() == "flatten" and geometry and geometry == subject.geometry
        if is_flat or name in _RETURN_ITSELF or "dropout" in name.lower():
            return subject
        if name in _RESHAPES:
            return subject.view(m).cover(m, geometry, tensors.CONTIGUOUS, is_whole=True)
        layout = tensors.MATRIX if name in ("t", "T") else tensors.STRIDED
        view = subject.view(m).cover(m, geometry, layout, name in _TRANSPOSES)
        is_laid_out = geometry and geometry.strides is not None
        if name in _EXPANSIONS and not is_laid_out and self._may_repeat():
            repeats = m.logic.assumption(f"`{name}` repeats the tensor along some dimension")
            time = torch_state(m).tape.time
            view.overlap = Restriction("expanded", m.site(), time, view.history, repeats)
        return view

    def _may_repeat(self) -> bool:
        """`expand(1, -1)` only adds a dimension."""
        sizes = shapes.sizes_in(self.bound.get("size"))
        return not sizes or not {*sizes} <= {1, -1}

    def _pieces(self, subject: Tensor) -> Value:
        m, refuses = self.m, self.op.results[0].refuses_writes
        known = subject.geometry and shapes.pieces_of(self.name, shapes.Call(self.op, self.bound))
        if known:
            return SequenceValue(
                m, "tuple", [tensors.Pieces(m, subject, refuses, g).first for g in known]
            )
        pieces, count = tensors.Pieces(m, subject, refuses), constant(self.bound.get("chunks"))
        if isinstance(count, int) and count <= limits.UNROLLED_PIECES:
            return SequenceValue(m, "tuple", [pieces.another() for _ in range(count)])
        if isinstance(count, int):
            m.give_up(Reason.LARGE_VALUE)
        return pieces

    def _record(self) -> None:
        m, op = self.m, self.op
        logic, tape = m.logic, torch_state(m).tape
        if not tape.grad:
            return
        for name in op.differentiable:
            self.needs[name] = needs = logic.roughly(tape.requires(self.operand(name)))
            self.requires = logic.roughly(logic.either(self.requires, needs))
        self.requires = logic.both(self.requires, tape.grad)
        if not logic.overlap(self.requires, m.path):
            self.requires = FALSE
            return
        operands: dict[str, Operand] = {
            name: self.found[name] for name in op.differentiable if self.needs[name]
        }
        node = self.node = tape.node(m.site(), self.name, operands)
        for name, operand in operands.items():
            if not node.operands[name]:
                self.needs[name] = tape.flows(operand)
        for saved in op.saves:
            if saved.what.startswith("result") or not (when := self._is_saved(saved)):
                continue
            if saved.what == "internal":
                self._save(saved, None, when, "internal")
                continue
            for tensor, guard in self.operand(saved.what):
                self._save_input(saved, tensor, logic.both(when, guard))

    def _is_saved(self, saved: Saved) -> Guard:
        logic, when = self.m.logic, FALSE
        if not saved.always:
            return FALSE
        if saved.what != "internal" and saved.when == self.op.differentiable:
            when = self.requires
        else:
            for name in saved.when:
                when = logic.either(when, self.needs.get(name, FALSE))
            when = logic.both(when, self.requires)
        if when and (saved.needs_fused_kernel or saved.needs_cuda or saved.spared_by_cuda):
            when = logic.both(when, self._has_kernel_for(saved))
        return when

    def _has_kernel_for(self, saved: Saved) -> Guard:
        m, device = self.m, devices.of_kernel(self._sources())
        if saved.needs_cuda:
            return devices.runs_cuda_kernel(m, self.name, self.bound, device)
        if saved.spared_by_cuda:
            return devices.avoids_cuda_kernel(m, self.bound, device)
        return m.logic.negate(devices.is_other_kind(m, device))

    def _sources(self) -> list[Tensor]:
        return [source for each in self.op.differentiable for source, _ in self.operand(each)]

    def _save_input(self, saved: Saved, tensor: Tensor, when: Guard) -> None:
        state = torch_state(self.m)
        itself = FALSE if saved.needs_contiguous and self._is_copied(saved, tensor) else when
        if state.autocast and self._may_be_cast(saved, tensor):
            itself = state.logic.without(itself, state.autocast)
        if itself:
            self._save(saved, tensor, itself, role_of(tensor))
        if itself != when:
            self._save(saved, None, when, role_of(tensor))  # a copy

    def _may_be_cast(self, saved: Saved, tensor: Tensor) -> bool:
        """Autocast copies no integers, such as the classes that a loss is given."""
        name = self.name.lower().replace("_", "")
        are_classes = saved.what == "target" and name.startswith(_TAKES_CLASSES)
        if tensor.dtype == "int64" or (are_classes and not tensor.dtype.startswith("float")):
            return False
        if name in _KEEP_FULL_PRECISION and tensor.dtype.startswith("float"):
            return False
        return not self.op.writes and self.name.lower() not in _NEVER_CAST

    def _is_copied(self, saved: Saved, tensor: Tensor) -> bool:
        if self.geometry and self.name in _PRODUCTS:
            factors = self.op.differentiable[:2]
            left, right = (shapes.geometry_of(self.bound[name]) for name in factors)
            assert left and right
            trained = [
                self.m.surely(torch_state(self.m).tape.requires(self.found[n])) for n in factors
            ]
            return product_copies(left, right, trained)[factors.index(saved.what)]
        if self.name == "scaled_dot_product_attention" and saved.direct:
            return False  # the fused kernel's row is only chosen for layouts that it takes
        copies_matrices = saved.copies_matrices or self.name == "LSTM"  # an unbatched sequence
        return tensor.layout > (tensors.CONTIGUOUS if copies_matrices else tensors.MATRIX)

    def _save_results(self, outputs: list[Tensor]) -> None:
        for saved in self.op.saves:
            if saved.what.startswith("result") and (when := self._is_saved(saved)):
                self._save(saved, outputs[int(saved.what.partition(":")[2] or 0)], when, "output")

    def _save(self, saved: Saved, tensor: Tensor | None, when: Guard, role: Role) -> None:
        assert self.node is not None
        tape = torch_state(self.m).tape
        # Given no batch, a kernel adds that dimension, and so keeps a view of its input.
        rank = len(tensor.geometry.shape) if tensor and tensor.geometry else -1
        is_direct = saved.direct and not (
            role == "input" and rank == _UNBATCHED_RANKS.get(self.name)
        )
        is_one_product = self.name in _PRODUCTS and self.geometry and len(self.geometry.shape) == 2
        if is_one_product and rank == 2 and saved.what != "weight":  # that one is transposed
            is_direct = True
        slot = tape.save(self.node, tensor, when, role, saved.used_when, is_direct)
        slot.needs_gpu = saved.needs_cuda
        slot.apart_from = () if is_one_product else saved.apart_from
        if self.op.writes:  # what it writes may be a view that some kernel made, unknown to us
            slot.apart_from += ("result",)
        if _PIECEWISE.match(self.name):
            slot.curvature = 0
        elif saved.what in saved.used_when and self.name != "var":
            slot.curvature = 2

    def _write(self, tensor: Tensor, is_result: bool) -> None:
        m = self.m
        if not is_result:  # a side effect, which torch makes with gradients off
            torch_state(m).tape.write(m.site(), tensor, self.name).origin = self.origin
            return
        derivations.record_write(m, tensor, self.name, self.bound)
        write = overwrite(m, tensor, self.name, self.node, self.requires)
        write.origin = self.origin
        write.is_scaling = "mul" in self.name and constant(self.bound.get("other"), 1) not in (0, 1)
        for name in self.op.arguments[1:3]:
            for source, _ in self.found.get(name) or _known(self.bound.get(name)):
                grad_attribute.flows_into(m, source, tensor)
        if self.name == "fill_" and tensor.overlap and self.operand("value"):
            torch_state(m).tape.refuse_overlap(write)  # a tensor is copied in, unlike a number
        elif self.name == "copy_":
            sources = self.operand(self.op.arguments[1])
            write.restores = any(s.memory.copy_of is tensor.memory for s, _ in sources)
        elif "index" in self.name or "scatter" in self.name or "masked" in self.name:
            write.is_whole = False
        elif self.name in _REARRANGE:
            tensor.layout = tensor.layout if "squeeze" in self.name else tensors.STRIDED
            tensor.rearrange(m, self.geometry)

    def _only_source(self) -> Memory | None:
        """Two tests of results that share it, as `x.any()` and `x.sum() > 0`, may be related."""
        sources = {v.source for v in self.bound.values() if type(v) is tensors.Tensor}
        if not sources:  # an unknown value that acts as a tensor
            sources = {tensor.source for found in self.found.values() for tensor, _ in found}
        return sources.pop() if len(sources) == 1 else None

    def _tests_state(self) -> bool:
        return any(isinstance(v, tensors.Tensor) and v.is_state() for v in self.bound.values())

    def _ends_in_view(self) -> bool:
        """Some kernels work on another shape, and return a view of what they made."""
        if self.name.lower().replace("_", "").startswith("instancenorm"):
            return True
        if self.geometry is None:
            return False
        rank = len(self.geometry.shape)
        if self.name in ("linear", "Linear") and rank != 2 and self.operand("bias"):
            return all(source.layout == tensors.CONTIGUOUS for source, _ in self.operand("input"))
        return rank == _UNBATCHED_RANKS.get(self.name)

    def _dtype_of_result(self, sources: list[Tensor]) -> str:
        floats = {source.dtype for source in sources if source.dtype.startswith("float")}
        if len(floats) != 1:
            return tensors.SOME_FLOAT if floats else ""
        # An operand of an unknown dtype may widen the result, but a product refuses a mix.
        is_sure = all(source.dtype for source in sources) or _REFUSES_MIXED.match(self.name)
        return floats.pop() if is_sure else tensors.SOME_FLOAT

    def _fresh(self, result: Result, subject: Tensor | None) -> Tensor:
        m, name = self.m, self.name
        is_tracked = result.kind in ("new", "maybe-view") and self.node is not None
        tensor = tensors.Tensor(
            History(m.path, self.node, self.requires) if is_tracked else History(m.path)
        )
        tensor.source = self._only_source() or tensor.source
        cut: CutKind | None = "discrete" if result.kind == "plain" else None
        derivations.record(m, tensor, name, self.bound, cut)
        if result.kind == "plain":
            tensor.device = subject.device if subject else None
            if self._tests_state():
                tensor.is_from_buffer = True
            return tensor.lay_out(self.geometry)
        sources = self._sources()
        for source in sources:
            memory, origin = tensor.memory, source.memory
            memory.computed_from = (
                memory.computed_from or origin.gradient_of or origin.computed_from
            )
            tensor.is_foreign = tensor.is_foreign or source.is_foreign
            tensor.layout = max(tensor.layout, source.layout)
        tensor.device, tensor.dtype = devices.of_result(sources), self._dtype_of_result(sources)
        is_cast = result.kind == "maybe-view" and not result.view_if_contiguous
        is_lowered = (
            torch_state(m).autocast and name.lower().replace("_", "") not in _KEEP_FULL_PRECISION
        )
        if is_cast or is_lowered or "dtype" in self.bound:
            tensor.dtype = ""
        is_fused = name == devices.ATTENTION and devices.runs_cuda_kernel(
            m, name, self.bound, devices.of_kernel(sources)
        )
        if "memory_format" in self.bound or is_fused:  # a fused kernel's result is transposed
            tensor.layout = tensors.STRIDED
        elif result.view_if_contiguous and self.geometry and subject and subject.geometry:
            is_copy = subject.geometry.strides is not None or name in ("contiguous", "ravel")
            tensor.lay_out(dense(self.geometry.shape) if is_copy else self.geometry)
        elif tensor.lay_out(self.geometry).geometry is None and name.lower() in _FRESH_LAYOUT:
            tensor.layout = tensors.CONTIGUOUS
        if result.kind == "maybe-view":
            for source in [subject] if subject else sources:
                source.memory.may_be_shared = tensor.memory.may_be_shared = True
        tensor.is_view = self._ends_in_view()
        if subject and name == "clone":
            tensor.memory.copy_of = subject.memory
        return tensor


def _known(value: Value | None) -> Tensors:
    return [(value, TRUE)] if isinstance(value, tensors.Tensor) else []


def overwrite(
    m: Machine, tensor: Tensor, operation: str, node: Node | None = None, requires: Guard = FALSE
) -> Write:
    """Writes as the user's code does: torch checks it, and the graph goes on from `node`."""
    tape = torch_state(m).tape
    write = tape.write(m.site(), tensor, operation)
    tape.check_write(write, requires, m.logic.either(m.frame.statement_path, write.when))
    if tensor.memory.may_be_shared:
        m.give_up(Reason.POSSIBLE_ALIAS)
    if node is not None:
        tape.rebase(tensor.history, node, requires)
        # A second backward through a view whose values were written always raises.
        if tensor.is_view and operation not in _REARRANGE:
            tape.save(node, None, requires)
    if leaves := tensor.memory.holds_gradients:
        torch_state(m).forget_gradients(torch_state(m).with_stand_ins(*leaves))
    if tensor.memory.gradient_of:
        grad_attribute.written(m, tensor.memory.gradient_of, operation)
    return write


def as_one_layer(m: Machine, inputs: Tensors, weights: Tensors, when: Guard) -> Node:
    """One node for code that is not followed. It saves the weights, as most layers do."""
    tape = torch_state(m).tape
    node = tape.node(m.site(), "", {"input": inputs, "weight": weights})
    for tensor, guard in weights:
        tape.save(node, tensor, m.logic.both(when, guard), "weight", ("input", "weight"))
    return node


def derive(m: Machine, operation: str, sources: Tensors, keeps: Guard = TRUE) -> Tensor:
    """The result of an operation that is not in the table. It saves nothing that can be written."""
    tape = torch_state(m).tape
    requires = m.logic.both(tape.grad, tape.requires(sources))
    node = tape.node(m.site(), operation, {"input": sources}) if requires else None
    if node and keeps:
        tape.save(node, None, m.logic.both(requires, keeps))
    result = tensors.Tensor(History(m.path, node, requires))
    result.is_foreign = any(source.is_foreign for source, _ in sources)
    if any(source.dtype.startswith("float") and not source.is_float32 for source, _ in sources):
        result.dtype = tensors.SOME_FLOAT
    return derivations.record(m, result, operation, {"input": sources})


def node_of(tensor: Tensor) -> Node | None:
    edges = tensor.history.edges
    return edges[0][0] if edges and isinstance(edges[0][0], Node) else None


def role_of(tensor: Tensor) -> Role:
    if tensor.kind == "parameter" or (tensor.is_view and tensor.history.leaf and tensor.name):
        return "weight"
    return "buffer" if tensor.kind == "buffer" else "input"
