"""What training on a GPU uses: cuDNN, mixed precision, fused steps, inductor and NCCL.

The same programs run on the CPU, but for those that are slow there.
"""

import json

import pytest

from tests.tracer.programs import (
    DEVICE,
    LOOPBACK,
    check_pair,
    check_same_weights,
    gradguard_run,
    only_on,
    python,
    since_torch,
    write,
)

pytestmark = since_torch(2, 4)  # where steps are fused on the CPU too
bulk_steps = pytest.mark.parametrize("kind", ["fused", "foreach"])


def test_layers_with_kernels_of_their_own_train_as_they_do_untraced(run, execute):
    source = """
        from torch.utils.checkpoint import checkpoint
        net = nn.ModuleList([
            nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.ReLU(True), nn.Dropout(0.2)),
            nn.LSTM(3, 8, 2),
            nn.TransformerEncoderLayer(8, 1, 8),
            nn.GRUCell(8, 4),
        ])
        opt = torch.optim.AdamW(net.parameters())
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            for _ in range(12):
                opt.zero_grad()
                y = net[1](net[0](torch.randn(2, 4, 3)))[0]
                y = checkpoint(net[2], y, use_reentrant=False)
                y = checkpoint(net[3], y[0], use_reentrant=True)
                F.cross_entropy(y, torch.arange(4)).backward()
                nn.utils.clip_grad_norm_(net.parameters(), 0.1)
                opt.step()
    """
    check_same_weights(run, execute, source)


@pytest.mark.parametrize(
    ("write", "rule"),
    [
        ("with torch.no_grad(): rnn.weight_hh_l0.clamp_(-0.01, 0.01)", "inplace-on-saved"),
        ("rnn.weight_hh_l0.data.clamp_(-0.01, 0.01)", "untracked-write"),
    ],
    ids=["counted", "silent"],
)
def test_the_weights_that_cudnn_flattens_keep_their_names(run, write, rule):
    source = f"""
        rnn = nn.GRU(3, 3)
        rnn.flatten_parameters()
        y = rnn(x)[0]  # @saved
        {write}  # @{rule}
        y.sum().backward()
    """
    [finding] = check_pair(run, source, "clamp_", "clamp").findings
    assert "rnn.weight_hh_l0" in finding.message


@bulk_steps
@pytest.mark.parametrize("layer", ["mlp()", "nn.GRU(3, 3)"])
def test_a_step_of_many_tensors_at_once_is_named(run, kind, layer):
    source = f"""
        net = {layer}
        opt = torch.optim.Adam(net.parameters(), {kind}=True)
        later = net(x)[0].sum()  # @saved
        net(x)[0].square().sum().backward()
        opt.step()  # @step-before-backward
        later.backward()
    """
    [finding] = check_pair(run, source, "opt.step()", "pass").findings
    assert "weight" in finding.message


MIXED_PRECISION = """
        opt = torch.optim.AdamW(net.parameters(), {kind}=True)
        scaler = torch.amp.GradScaler(x.device.type, init_scale=2.0**24)  # too large at first
        for _ in range(30):
            opt.zero_grad()
            with torch.autocast(x.device.type, torch.float16):
                loss = net(x).float().square().mean()
            scaler.scale(loss).backward()
            scaler.unscale_(opt)
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)  # @misplaced-clip
            scaler.step(opt)
            scaler.update()
"""


@bulk_steps
def test_steps_that_overflow_in_mixed_precision_are_no_finding(run, execute, kind, monkeypatch):
    monkeypatch.setenv("GRADGUARD_CHECK_NAN", "1")
    outcome = check_same_weights(run, execute, MIXED_PRECISION.format(kind=kind))
    assert 2.0**10 < outcome.variables["scaler"].get_scale() < 2.0**24


@bulk_steps
def test_a_clip_of_scaled_gradients_is_found(run, kind):
    source = MIXED_PRECISION.format(kind=kind)
    run(source.replace("scaler.unscale_(opt)", "pass")).assert_as_marked()


@only_on("cuda")
@pytest.mark.filterwarnings("ignore")
def test_inductor_trains_as_it_does_untraced_and_the_bug_is_found(run, execute):
    source = """
        torch.compiler.reset()
        model, opt = torch.compile(net, fullgraph=True), sgd(net)
        for _ in range(3):
            opt.zero_grad()
            late = model(x).sum()  # @saved
            model(x).square().sum().backward()
            pass  # @step-before-backward
            late.backward()
            opt.step()
    """
    check_same_weights(run, execute, source)
    run(source.replace("pass", "opt.step()")).assert_as_marked()


ONE_RANK = """
    import os, sys, torch, torch.distributed as dist
    from torch import nn
    from torch.distributed.fsdp import fully_shard
    device = sys.argv[1]
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, f"file://{os.getcwd()}/{os.getpid()}", rank=0, world_size=1)
    torch.manual_seed(0)
    data = [torch.randn(4, 3) for _ in range(12)]
    for wrap in (nn.parallel.DistributedDataParallel, fully_shard):
        layers = nn.Linear(3, 3), nn.BatchNorm1d(3), nn.ReLU(inplace=True), nn.Linear(3, 3)
        net = wrap(nn.Sequential(*layers).to(device))
        opt = torch.optim.AdamW(net.parameters())
        for x in torch.utils.data.DataLoader(data, None, pin_memory=device == "cuda"):
            opt.zero_grad()
            loss = net(x.to(device, non_blocking=True)).square().mean()
            loss.backward()
            dist.all_reduce(loss.detach())
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            opt.step()
            print(loss.item())
    for _ in range(2):
        net(x.to(device)).sum().backward()
        opt.step()  # missing-zero-grad
    y = torch.ones(2, device=device, requires_grad=True).exp()
    dist.all_gather_into_tensor(y.data, torch.zeros(2, device=device))  # untracked-write
    y.sum().backward()
    dist.destroy_process_group()
"""


@only_on("cuda")
def test_ddp_and_fsdp_on_one_rank_under_the_command(tmp_path, recorder):
    write(tmp_path, train=ONE_RANK)
    variables = {**LOOPBACK, "NCCL_SOCKET_IFNAME": "lo"}
    plain = python(tmp_path, "train.py", DEVICE, **variables)
    traced = gradguard_run(tmp_path, "--report", "report.json", "train.py", DEVICE, **variables)
    assert plain.returncode == 0, plain.stderr
    assert (traced.returncode, traced.stdout) == (0, plain.stdout), traced.stderr
    assert "internal error" not in traced.stderr
    findings = json.loads((tmp_path / "report.json").read_text())["findings"]
    marks = [ONE_RANK.split("\n")[each["line"] - 1].partition("# ")[2] for each in findings]
    rules = [each["rule"] for each in findings]
    assert marks == rules == ["missing-zero-grad", "untracked-write"], traced.stderr
