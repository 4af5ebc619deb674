"""The op table against the installed torch: re-probed, tried by writing, and audited on op_db."""

import itertools
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from gradguard.library.tensor import op_table
from torch import nn

from scripts.op_table import rows
from scripts.op_table.catalogue.entries import LAYERS, OPS
from scripts.op_table.probe import Subject, observe
from scripts.op_table.samples import Call, Spec

REGENERATE = "run `python -m scripts.op_table` and read the diff"
F = "torch.nn.functional."


class TestLookUp:
    def test_unknown_names_have_no_row(self):
        for name in ("", "mu", "mul[", 'mul",', "mul\n", "é", "__getitem__", "torch.mul"):
            assert op_table.method(name) is None
        assert op_table.function("mul") is None
        assert op_table.function("Linear") is None
        assert op_table.layer("Sequential") is None

    def test_einsum_is_found_whatever_the_letters(self):
        row = op_table.einsum("bhqd, bhkd -> bhqk")
        assert row == op_table.function("torch.einsum[abcd,abed->abce]")
        assert row.arguments == ("equation", "first", "second")
        assert op_table.einsum("...ij,...jk->...ik") is None

    def test_a_look_up_does_not_import_torch(self):
        program = (
            "import sys; from gradguard.library.tensor import op_table;"
            "assert op_table.layer('Linear'); assert 'torch' not in sys.modules"
        )
        subprocess.run([sys.executable, "-c", program], check=True)


class TestAgreesWithAFreshProbe:
    def test_the_rows_are_those_of_the_catalogue(self):
        _, *lines = Path(op_table.DATA_PATH).read_text().splitlines()
        wanted = [[entry.kind, entry.key] for entry in OPS] + [["layer", e.key] for e in LAYERS]
        assert len(set(map(tuple, wanted))) == len(wanted), "the catalogue has a row twice"
        assert sorted(json.loads(line)[:2] for line in lines) == sorted(wanted), REGENERATE

    def test_operations(self):
        stale = [e.key for e in OPS if getattr(op_table, e.kind)(e.key) != rows.op_row(e)]
        assert not stale, REGENERATE

    def test_layers(self):
        entries = [e for e in LAYERS if e.name != "LSTM" or torch.backends.mkldnn.is_available()]
        stale = [e.key for e in entries if op_table.layer(e.key) != rows.layer_row(e)]
        assert not stale, REGENERATE


# What follows shares nothing with the generator: other shapes, torch's default kernels, real
# writes and real backwards. A tuple is the shape of a float tensor.
def labels(*shape):
    return lambda: torch.randint(0, 2, shape)


def flags(*shape):
    return lambda: torch.rand(shape) > 0.5


M, SEQUENCES, IMAGES = (6, 8), (5, 6, 8), (3, 6, 8, 8)
ONE, TWO = {"input": M}, {"input": M, "other": M}
CALLS = [
    *((name, ONE) for name in ("exp", "log", "tanh", "sum", "mean", "std", "var", "prod", "norm")),
    *((name, ONE) for name in ("relu_", "exp_", "log_", "zero_", "__neg__", "clone", "max", "t")),
    *((name, TWO) for name in ("__add__", "__mul__", "__truediv__", "__pow__", "max[other]")),
    *((name, TWO) for name in ("__iadd__", "__imul__", "div_", "copy_")),
    *((f"{name}[scalar]", {**ONE, "other": 2}) for name in ("add", "mul", "div", "__rpow__")),
    *((name, {**ONE, "dim": 1}) for name in ("softmax", "cumsum", "logsumexp", "max[dim]", "sort")),
    *((F + name, ONE) for name in ("relu", "gelu", "silu", "leaky_relu", "normalize", "dropout")),
    *((f"{F}{name}[inplace]", {**ONE, "inplace": True}) for name in ("elu", "silu", "dropout")),
    *((F + name, {**ONE, "target": M}) for name in ("mse_loss", "l1_loss", "binary_cross_entropy")),
    ("pow[scalar]", {**ONE, "exponent": 2}),
    ("clamp[scalar]", {**ONE, "min": 0.5}),
    ("__matmul__", {"input": SEQUENCES, "other": (8, 3)}),
    ("masked_fill_", {**ONE, "mask": flags(*M), "value": 0.0}),
    ("scatter_", {**ONE, "dim": 1, "index": labels(6, 1), "src": (6, 1)}),
    ("torch.bmm", {"input": SEQUENCES, "mat2": (5, 8, 2)}),
    ("torch.where", {"condition": flags(*M), **TWO}),
    ("torch.gather", {**ONE, "dim": 1, "index": labels(6, 2)}),
    ("torch.index_select", {**ONE, "dim": 0, "index": labels(3)}),
    ("torch.linalg.norm", ONE),
    ("torch.special.expit", ONE),
    (F + "linear", {"input": SEQUENCES, "weight": (3, 8), "bias": (3,)}),
    (F + "conv2d", {"input": IMAGES, "weight": (2, 6, 3, 3), "bias": (2,)}),
    (F + "embedding", {"input": labels(7), "weight": M}),
    (F + "cross_entropy", {**ONE, "target": labels(6), "weight": lambda: torch.rand(8)}),
    (F + "max_pool2d", {"input": IMAGES, "kernel_size": 2}),
    (F + "interpolate", {"input": IMAGES, "size": 16}),
    (F + "pad", {"input": IMAGES, "pad": [1, 1]}),
    (F + "scaled_dot_product_attention[4d]", {"query": IMAGES, "key": IMAGES, "value": IMAGES}),
]
MODULES = [
    ("Linear", partial(nn.Linear, 8, 3), {"input": SEQUENCES}),
    ("Conv2d", partial(nn.Conv2d, 6, 2, 3), {"input": IMAGES}),
    ("BatchNorm2d", partial(nn.BatchNorm2d, 6), {"input": IMAGES}),
    ("GroupNorm", partial(nn.GroupNorm, 2, 6), {"input": IMAGES}),
    ("LayerNorm", partial(nn.LayerNorm, 8), {"input": SEQUENCES}),
    ("Embedding", partial(nn.Embedding, 2, 3), {"input": labels(4, 5)}),
    ("Sigmoid", nn.Sigmoid, ONE),
    ("BCEWithLogitsLoss", nn.BCEWithLogitsLoss, {**ONE, "target": M}),
    ("GRUCell", partial(nn.GRUCell, 8, 3), {**ONE, "hx": (6, 3)}),
    ("GRU", partial(nn.GRU, 8, 3), {"input": SEQUENCES}),
    ("GRU[batch_first]", partial(nn.GRU, 8, 3, batch_first=True), {"input": SEQUENCES}),
    ("LSTM", partial(nn.LSTM, 8, 3), {"input": SEQUENCES}),
    (
        "MultiheadAttention",
        partial(nn.MultiheadAttention, 8, 2),
        {"query": SEQUENCES, "key": SEQUENCES, "value": SEQUENCES},
    ),
]


class Forward:
    """One real call, in which the tensors named in `requiring` require grad."""

    def __init__(self, make_target, arguments, requiring):
        torch.manual_seed(1)
        target = make_target()
        values = {name: self.build(value, name in requiring) for name, value in arguments.items()}
        self.tensors = {n: value for n, value in values.items() if isinstance(value, torch.Tensor)}
        if isinstance(target, nn.Module):
            for name, parameter in target.named_parameters():
                self.tensors[name] = parameter.requires_grad_(name in requiring)
            self.tensors |= dict(target.named_buffers())
        before = {name: tensor._version for name, tensor in self.tensors.items()}
        returned = target(**values)
        self.written = {n for n, tensor in self.tensors.items() if tensor._version != before[n]}
        if isinstance(returned, tuple):
            items = {f"result:{n}": item for n, item in enumerate(returned)}
            self.tensors |= {n: item for n, item in items.items() if torch.is_tensor(item)}
            returned = returned[0]
        else:
            self.tensors["result"] = returned
        self.loss = returned.sum()

    @staticmethod
    def build(value, requires_grad):
        if isinstance(value, tuple):
            return torch.rand(value, requires_grad=requires_grad).clone()
        return value() if callable(value) else value

    def backward_fails_with(self, message):
        try:
            self.loss.backward()
        except RuntimeError as error:
            assert message in str(error)
            return True
        return False


def target_of(key):
    """The operation, taking its arguments by the names that the table gives them."""
    name = key.partition("[")[0]
    if name.startswith("torch."):
        return eval(name)
    if name.startswith("__"):
        return lambda **operands: getattr(torch.Tensor, name)(*operands.values())
    return lambda input, **others: getattr(input, name)(**others)


def assert_torch_does_as_the_row_says(row, make_target, arguments):
    forward = partial(Forward, make_target, arguments)
    present = forward(()).tensors
    causes = [n for n in row.differentiable if n in present and present[n].is_floating_point()]
    assert causes
    for requiring in [*itertools.combinations(causes, 1), causes]:
        saves = [saved for saved in row.saves if set(saved.when) & set(requiring)]
        saves = [s for s in saves if s.what in (*present, "internal") and not s.needs_cuda]
        assert all(saved.always for saved in saves), "a common form must be sure"
        saved = {saved.what for saved in saves}

        run = forward(requiring)
        assert run.written == set(row.writes)
        assert not run.backward_fails_with("nothing")
        assert run.backward_fails_with("a second time") == bool(saved), requiring

        aliases = {"input", "result"} if row.results[0].kind == "view" else set()
        for name in present:
            run = forward(requiring)
            with torch.no_grad():
                run.tensors[name].copy_(run.tensors[name].clone())
            expected = bool(saved & (aliases if name in aliases else {name}))
            assert run.backward_fails_with("inplace") == expected, (name, requiring)


class TestTorchRaisesExactlyWhenTheTableSays:
    @pytest.mark.parametrize(("key", "arguments"), CALLS, ids=[key for key, _ in CALLS])
    def test_operation(self, key, arguments):
        row = op_table.function(key) or op_table.method(key)
        assert_torch_does_as_the_row_says(row, lambda: target_of(key), arguments)

    @pytest.mark.parametrize(("key", "make", "arguments"), MODULES, ids=[m[0] for m in MODULES])
    def test_layer(self, key, make, arguments):
        if key == "LSTM" and not torch.backends.mkldnn.is_available():
            pytest.skip("this torch has no one-kernel LSTM")
        row = op_table.layer(key)
        assert_torch_does_as_the_row_says(row.forward, make, arguments)
        assert_torch_does_as_the_row_says(row.forward_in_eval, lambda: make().eval(), arguments)

    @pytest.mark.parametrize("name", ["split", "chunk", "tensor_split", "unbind"])
    def test_writing_one_of_several_views(self, name):
        piece = getattr(torch.rand(4, 4, requires_grad=True).clone(), name)(1)[0]
        if op_table.method(name).results[0].refuses_writes:
            with pytest.raises(RuntimeError, match="multiple views"):
                piece.add_(1)
        else:
            piece.add_(1)

    @pytest.mark.parametrize("shape", [(8, 6), (8, 5, 6)])
    def test_linear_copies_a_transposed_batch_but_not_a_transposed_matrix(self, shape):
        (saved,) = (s for s in op_table.layer("Linear").forward.saves if s.what == "input")
        data = torch.rand(shape).transpose(0, -1)
        loss = nn.Linear(8, 2)(data).sum()
        data.add_(1)
        if saved.needs_contiguous and (len(shape) > 2 or saved.copies_matrices):
            loss.backward()
        else:
            with pytest.raises(RuntimeError, match="inplace"):
                loss.backward()


@pytest.mark.parametrize("how", ["copy_", "assign"])
@pytest.mark.parametrize(("key", "make", "arguments"), MODULES[:5], ids=[m[0] for m in MODULES[:5]])
def test_a_write_through_data_changes_the_gradients_that_use_it(key, make, arguments, how):
    row = op_table.layer(key).forward

    def gradient(cause, changed=None):
        torch.manual_seed(1)
        module = make()
        tensors = {"input": torch.rand(arguments["input"]), **dict(module.named_parameters())}
        for name, tensor in tensors.items():
            tensor.requires_grad_(name == cause)
        output = module(tensors["input"])
        loss = (output * torch.rand_like(output)).sum()
        if changed and how == "assign":
            tensors[changed].data = torch.rand_like(tensors[changed])
        elif changed:
            tensors[changed].data.copy_(torch.rand_like(tensors[changed]))
        return torch.autograd.grad(loss, tensors[cause])[0]

    for cause, changed in itertools.product(row.differentiable, repeat=2):
        expected = any(
            saved.what == changed and cause in saved.used_when and (saved.direct or how == "copy_")
            for saved in row.saves
        )
        differs = not torch.allclose(gradient(cause), gradient(cause, changed))
        assert differs == expected, (cause, changed)


# Where a sure save fails on one of torch's own samples. docs/op-table.md lists these limits.
KNOWN_LIMITS = {
    "cdist",  # broadcast batches are copied
    "matmul",  # likewise
    "__rmatmul__",
    "nn.functional.smooth_l1_loss",  # beta=0 is l1_loss
}
# op_db wraps these, with other arguments than the function's or on a copy.
WRAPPED = {"einsum", "normal", "where", "zero_"}
WRAPPED |= {"nn.functional.embedding", "nn.functional.embedding_bag"}


def test_no_sure_claim_fails_on_the_samples_of_torchs_own_tests(recwarn):
    from torch.testing._internal.common_methods_invocations import op_db

    wrong, checked = set(), 0
    for op in op_db:
        if op.name in WRAPPED or op.variant_test_name in ("partial_views", "singular"):
            continue
        if not row_named(op.name) or torch.float32 not in op.supported_dtypes("cpu"):
            continue
        samples = filter(is_ordinary, op.sample_inputs("cpu", torch.float32))
        for sample in itertools.islice(samples, 40):
            args = (sample.input, *sample.args)
            checked += 1
            if not claims_hold(row_for_call(op.name, args, sample.kwargs), op, args, sample.kwargs):
                wrong.add(op.name)
    assert checked > 3500
    assert wrong == KNOWN_LIMITS


def is_ordinary(sample):
    values = torch.utils._pytree.tree_leaves((sample.input, sample.args, sample.kwargs))
    return all(v.numel() > 1 and v.layout == torch.strided for v in values if torch.is_tensor(v))


def row_named(name):
    return op_table.function(f"torch.{name}") or op_table.method(name)


def row_for_call(name, args, kwargs):
    """Applies the rule for variants that docs/op-table.md states."""
    given = dict(zip(row_named(name).arguments, args, strict=False)) | kwargs
    variants = []
    if not given.get("training", "alpha_dropout" not in name) or given.get("p") == 0:
        variants.append("eval")
    for argument, value in reversed(given.items()):
        if isinstance(value, str):
            variants.append(value)
        if not torch.is_tensor(value) and value:
            variants.append(argument)
    if len(args) > 1 and torch.is_tensor(args[1]):
        variants.append("other")
    elif len(args) > 1 or "dim" in kwargs:
        variants.append("dim")
    if len(args) > 1 and not any(map(torch.is_tensor, (*args[1:], *kwargs.values()))):
        variants.append("scalar")
    return next(filter(None, (row_named(f"{name}[{v}]") for v in variants)), row_named(name))


def claims_hold(row, op, args, kwargs):
    def spec(value):
        if isinstance(value, list | tuple) and any(map(torch.is_tensor, value)):
            return [spec(item) for item in value]
        return Spec(value.clone) if torch.is_tensor(value) else value

    call = Call(tuple(map(spec, args)), {name: spec(value) for name, value in kwargs.items()})
    subject = Subject(op.op, (*row.arguments, "*rest"), call, {}, row.many)
    seen = observe(subject, with_use=False)
    present = {place.name for place in seen.without_grad.places}
    for place, trial in seen.alone.items():
        for saved in row.saves:
            if not saved.always or saved.needs_cuda or place.name not in saved.when:
                continue
            if saved.what == "internal" and not trial.saved | trial.partly_saved:
                return False
            if (
                saved.what.partition(":")[0] in {*present, "result"}
                and saved.what not in trial.saved
            ):
                return False
    return set(row.writes) & present == seen.without_grad.writes and all(
        result.kind == "maybe-view" or (result.kind == "view") == (kind == "view")
        for result, kind in zip(row.results, seen.together.results, strict=True)
    )
