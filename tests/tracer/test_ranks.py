"""Two gloo ranks on loopback give one report that names them."""

import json
import os
import sys

import pytest

from tests.tracer.programs import LOOPBACK, TORCH, gradguard_run, python, since_torch, write

TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
TRAIN = """
    import os, torch, torch.distributed as dist
    class Scaled(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.scale
    def train(rank):
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        y = torch.ones(2, requires_grad=True).exp()
        y.data.mul_(2)  # both
        y.sum().backward()
        WORK
        dist.barrier()
        dist.destroy_process_group()
    if __name__ == "__main__":
        START
"""
# The second forward broadcasts rank 0's buffer over the one that rank 1's first forward saved.
DDP = """net = Scaled(2, 2)
        net.register_buffer("scale", torch.ones(2))
        net = torch.nn.parallel.DistributedDataParallel(net)
        first = net(torch.ones(2)).sum()
        if rank == 0: net.module.scale = net.module.scale + 1
        second = net(torch.ones(2)).sum()  # one
        (first + second).backward()"""
LEAF = """dist.barrier()
        if rank == 1: torch.ones(1, requires_grad=True).zero_()  # one"""


@pytest.mark.parametrize("how", ["spawn", "torchrun inside", "torchrun outside"])
def test_one_report_names_the_ranks(tmp_path, how):
    spawn, run = how == "spawn", ["--report", "report.json"]
    start = (
        "torch.multiprocessing.spawn(train, nprocs=2)" if spawn else "train(int(os.getenv('RANK')))"
    )
    work = {"spawn": LEAF, "torchrun inside": DDP, "torchrun outside": "pass"}[how]
    if work == DDP and TORCH < (2, 13):
        work = "pass"  # there the broadcast is no silent write: torch raises
    source = TRAIN.replace("START", start).replace("WORK", work)
    write(tmp_path, train=source)
    if how == "torchrun outside":
        command = [*TORCHRUN, "--master-port", "0", "-m", "gradguard", "run", *run, "train.py"]
        done = python(tmp_path, *command, **LOOPBACK)
    else:
        launcher = [] if spawn else [*TORCHRUN, "--master-port", "0"]
        done = gradguard_run(tmp_path, *run, *launcher, "train.py", **LOOPBACK)
    assert done.returncode == spawn, done.stderr
    lines = source.split("\n")
    report = json.loads((tmp_path / "report.json").read_text())
    findings = report["findings"]
    end = "failed" if spawn else "finished"
    assert report["summary"] == {"backwards": 4 if work == DDP else 2, "end": end}
    found = {lines[f["line"] - 1].rpartition("# ")[2]: f["ranks"] for f in findings}
    assert found == {"both": [0, 1], **({} if work == "pass" else {"one": [1]})}, done.stderr
    assert done.stderr.count("error[") == len(findings)
    assert ("DistributedDataParallel" in findings[-1]["why"]) == (work == DDP)
    assert "internal error" not in done.stderr


SHARDED = """
    import contextlib, os, torch, torch.distributed as dist
    from torch import nn
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    def sharded():
        net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Softmax(1))
        for part in (net[0], net[2], net):
            fully_shard(part, mesh=mesh)
        return net, torch.optim.SGD(net.parameters(), lr=0.1)
    x = torch.randn(2, 4)
    net, opt = sharded()
    for _ in range(2):
        net(x)[:, 0].sum().backward()
        opt.step()  # missing-zero-grad
    net, opt = sharded()
    for _ in range(10):
        for _ in range(2):
            first, second = net(x), net(x)
            loss = (first + second)[:, 0].sum()
            dist.all_reduce(loss.detach())
            loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        opt.step()
        opt.zero_grad()
        probabilities = net(x)
        dist.all_reduce(probabilities.detach())  # untracked-write
        probabilities[:, 0].sum().backward()
        y = torch.ones(2, requires_grad=True).exp()
        dist.all_gather_into_tensor(y.data, torch.zeros(1))  # untracked-write
        y.sum().backward()
        queue = [torch.ones(2), torch.ones(2)]
        loss = (queue[0] * torch.ones(2, requires_grad=True)).sum()
        dist.all_gather(queue, torch.zeros(2))  # inplace-on-saved
        with contextlib.suppress(RuntimeError):
            loss.backward()
"""


@since_torch(2, 8)  # where FSDP2 runs on the CPU
def test_sharded_parameters_and_collectives_under_the_torchrun_command(tmp_path):
    write(tmp_path, train=SHARDED)
    options = ["--report", "report.json", "--stop-after", "10", "--fail-on-findings"]
    torchrun = ["torchrun", *TORCHRUN[2:], "--master-port", "0", "train.py"]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = gradguard_run(tmp_path, *options, *torchrun, PATH=path, **LOOPBACK)
    assert done.returncode == 1
    assert done.stderr.endswith("4 findings in 20 backwards; stopped by --stop-after\n"), (
        done.stderr
    )
    for finding in json.loads((tmp_path / "report.json").read_text())["findings"]:
        assert SHARDED.split("\n")[finding["line"] - 1].endswith(f"# {finding['rule']}")
        assert finding["ranks"] == [0, 1]
    assert "internal error" not in done.stderr
