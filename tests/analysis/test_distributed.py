"""The programs under fixtures/distributed, judged in a process group of one."""

import contextlib
import socket
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from gradguard.explain import decode
from gradguard.rules.wording import broadcast

from tests.analysis.checker import check
from tests.analysis.judge import run
from tests.analysis.twins import assert_checker_agrees, assert_torch_agrees, programs
from tests.fixes.fixing import offers

COLLECTIVES, DDP, CUTS = (
    programs(Path(__file__).parent / f"fixtures/distributed/{name}.md")
    for name in ("collectives", "ddp", "cuts")
)
ALL_REDUCE, TWO_FORWARDS = (
    page[0].values[0].variant("bad")[0]["main.py"] for page in (COLLECTIVES, DDP)
)


@pytest.fixture(scope="module")
def group():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))  # the loopback
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.fixture
def old_torch(group, monkeypatch):
    keeps_versions = "_unsafe_preserve_version_counter"
    monkeypatch.setattr(torch.autograd, keeps_versions, lambda _: contextlib.nullcontext())


@pytest.fixture
def partner(monkeypatch):
    def receive(target, *args, **options):
        for tensor in target if isinstance(target, list) else [target]:
            tensor.data.add_(1)

    for name in ("all_reduce", "broadcast", "all_gather"):
        monkeypatch.setattr(dist, name, receive)


@pytest.mark.parametrize("program", COLLECTIVES + DDP + CUTS)
def test_checker(program, tmp_path):
    assert_checker_agrees(program, tmp_path)


@pytest.mark.parametrize("program", COLLECTIVES)
def test_label_of_a_collective(program, partner, tmp_path):
    assert_torch_agrees(program, tmp_path)


@pytest.mark.parametrize("program", DDP)
def test_label_of_ddp(program, old_torch, tmp_path):
    assert_torch_agrees(program, tmp_path)


@pytest.mark.parametrize("program", CUTS)
def test_label_of_a_cut(program, group, tmp_path):
    assert_torch_agrees(program, tmp_path)


def test_torch_does_not_count_the_writes_of_collectives(group):
    tensor = torch.ones(2)
    dist.all_reduce(tensor)
    dist.reduce(tensor, 0)
    dist.broadcast(tensor, 0)
    dist.scatter(tensor, [torch.ones(2)])
    dist.all_to_all_single(tensor, torch.ones(2))
    assert tensor._version == 0


def test_a_clone_before_the_collective_is_offered(tmp_path):
    texts = [text for _, text in offers(ALL_REDUCE, tmp_path)]
    assert any("stats = stats.clone()\ndist.all_reduce(stats)" in text for text in texts)


def test_the_fix_switches_the_broadcast_off(old_torch, tmp_path):
    ((plan, text),) = offers(TWO_FORWARDS, tmp_path)
    assert not plan.safe
    assert "DDP(net, broadcast_buffers=False)" in text
    assert run(text, tmp_path).error is None


def test_explain_gives_the_cause_that_the_check_gives(old_torch, tmp_path):
    (finding,) = check(TWO_FORWARDS, tmp_path).findings
    assert "older than 2.12" in finding.message
    for text in (finding.why, str(decode(str(run(TWO_FORWARDS, tmp_path).error)))):
        assert "overwrites what the first saved for backward" in text
        assert broadcast.CURES in text


@pytest.mark.parametrize(
    ("old", "new", "count"),
    [
        ("DDP(net)", "DDP(nn.SyncBatchNorm.convert_sync_batchnorm(net))", 0),
        ("DDP(net)", "DDP(nn.SyncBatchNorm.convert_sync_batchnorm(net).eval())", 1),
        ("BatchNorm1d", "SyncBatchNorm", 0),
        ("DDP(net)", "DDP(net, forward_sync_buffers=False)", 0),
        ("DDP(net)", "DDP(net, **options)", 0),
        ("model = DDP(net)", "import kit; net = kit.convert(net); model = DDP(net)", 0),
    ],
)
def test_the_other_cures(old, new, count, tmp_path):
    assert len(check(TWO_FORWARDS.replace(old, new), tmp_path).findings) == count


@pytest.mark.parametrize(
    ("name", "text", "is_safe"),
    [
        ("requirements.txt", "numpy\ntorch==2.13.0+cu130\n", True),
        ("requirements.txt", "torch<3,>=2.12", True),
        ("requirements/gpu.txt", "torch ~= 2.12", True),
        ("pyproject.toml", '[project]\ndependencies = ["torch[optree]>=2.12"]', True),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = { version = "^2.13" }', True),
        ("uv.lock", '[[package]]\nname = "torch"\nversion = "2.13.0"', True),
        ("environment.yml", "dependencies:\n  - pytorch::pytorch=2.12.1", True),
        ("requirements.txt", "torch==2.9.1", False),
        ("requirements.txt", "torch>=2.0,<2.14", False),
        ("requirements.txt", "torch<=2.13\n# torch==2.13", False),
        ("requirements.txt", "torch\ngpytorch>=3.0\nlion-pytorch==2.13\ntorchkit==9.0", False),
    ],
)
def test_a_pin_of_a_safe_torch_ends_the_warning(name, text, is_safe, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    assert bool(check({"src/train.py": TWO_FORWARDS}, tmp_path).findings) != is_safe
