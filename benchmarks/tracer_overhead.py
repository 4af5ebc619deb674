"""Slow-down of a training step under anomaly mode and under gradguard, against plain.

    python benchmarks/tracer_overhead.py [--rounds N] [--portable] [--cuda] [WORKLOAD...]
    python benchmarks/tracer_overhead.py --memory

One thread and process CPU time. Each mode has a process of its own, and they take turns in short
bursts, in shuffled order, so that a busy machine slows all alike. A figure is the median of the
rounds' ratios. With --cuda it is the time on the clock, until the GPU is done.
Exits with 1 if a target is missed. The targets are for the CPU.
"""

import argparse
import contextlib
import importlib.util
import multiprocessing
import os
import random
import resource
import statistics
import sys
import tempfile
import threading
import time
import warnings

import gradguard
import torch
import torch.nn.functional as F
from torch import nn

SECONDS_A_BURST = 0.05
WARM_UP_STEPS = 30  # the tracer looks harder at the first iterations
MEMORY_STEPS = 100_000
ON_CUDA = "--cuda" in sys.argv


def gan():
    def mlp(inputs, outputs):
        return nn.Sequential(
            nn.Linear(inputs, 64),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Linear(64, 64),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Linear(64, outputs),
        )

    generator, critic = mlp(16, 32), mlp(32, 1)
    opt_g, opt_d = torch.optim.Adam(generator.parameters()), torch.optim.Adam(critic.parameters())
    real, ones, zeros = torch.randn(64, 32), torch.ones(64, 1), torch.zeros(64, 1)
    loss = F.binary_cross_entropy_with_logits

    def step():
        fake = generator(torch.randn(64, 16, device=real.device))
        opt_d.zero_grad()
        (loss(critic(real), ones) + loss(critic(fake.detach()), zeros)).backward()
        opt_d.step()
        opt_g.zero_grad()
        loss(critic(fake), ones).backward()
        opt_g.step()

    return step


def lstm():
    cell, head = nn.LSTMCell(32, 64), nn.Linear(64, 1)
    inputs, target = torch.randn(32, 16, 32), torch.randn(16, 1)

    def loss():
        state = None
        for x in inputs:
            state = cell(x, state)
        return F.mse_loss(head(state[0]), target)

    return training(nn.ModuleList([cell, head]), loss)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.norm1, self.norm2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)

    def forward(self, x):
        out = self.norm2(self.conv2(F.relu(self.norm1(self.conv1(x)), inplace=True)))
        out += x
        return F.relu(out, inplace=True)


def resnet():
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        *(Block(16) for _ in range(3)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 10),
    )
    images, labels = torch.randn(16, 3, 32, 32), torch.randint(10, (16,))
    return training(model, lambda: F.cross_entropy(model(images), labels))


def transformer(width=128, depth=2, length=64):
    layers = (
        nn.TransformerEncoderLayer(width, width // 32, 2 * width, batch_first=True)
        for _ in range(depth)
    )
    model = nn.Sequential(nn.Embedding(100, width), *layers, nn.Linear(width, 100))
    tokens = torch.randint(100, (8, length))
    return training(model, lambda: F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()))


def training(model, loss):
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def trainer():
    """A small GPT-2 under Hugging Face's `Trainer`, whose loop runs in a thread of its own."""
    import transformers

    config = transformers.GPT2Config(
        vocab_size=1000,
        n_positions=64,
        n_embd=128,
        n_layer=2,
        n_head=4,
        bos_token_id=0,
        eos_token_id=0,
    )
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(1000, (512, 64))]
    arguments = transformers.TrainingArguments(
        tempfile.gettempdir(),
        max_steps=10**9,
        per_device_train_batch_size=8,
        use_cpu=not ON_CUDA,
        disable_tqdm=True,
        logging_strategy="no",
        save_strategy="no",
        report_to=[],
    )
    turn = threading.Barrier(2)

    class TakeTurns(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            turn.wait()

        def on_step_end(self, *_, **__):
            turn.wait()

    transformers.logging.set_verbosity_error()
    model = transformers.GPT2LMHeadModel(config)
    loop = transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[TakeTurns()])

    def train():
        try:
            loop.train()
        finally:
            turn.abort()

    def step():
        turn.wait()
        turn.wait()

    threading.Thread(target=train, daemon=True).start()
    return step


WORKLOADS = {
    "GAN": (gan, 1.4),
    "LSTM": (lstm, 1.7),
    "ResNet": (resnet, 1.1),
    "Transformer": (transformer, 1.1),
    "Trainer": (trainer, 1.1),
}
if ON_CUDA:  # the others leave a GPU waiting for Python
    WORKLOADS["Large"] = (lambda: transformer(width=1024, depth=8, length=512), None)


@contextlib.contextmanager
def traced(recorder):
    os.environ["GRADGUARD_RECORDER"] = recorder
    with gradguard.trace() as run:
        yield
    assert not run.findings, "the workloads are correct programs"


MODES = {
    "plain": contextlib.nullcontext,
    "plain again": contextlib.nullcontext,
    "anomaly": torch.autograd.detect_anomaly,
    "anomaly, no NaN check": lambda: torch.autograd.detect_anomaly(check_nan=False),
    "gradguard": lambda: traced("fast"),
    "gradguard, portable": lambda: traced("portable"),
}


def now():
    if not ON_CUDA:
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def serve(build, mode, pipe):
    """Warms up, then times a burst of at least as many steps as it is sent, until that is 0."""
    warnings.filterwarnings("ignore", "Anomaly Detection has been enabled")
    with mode():
        torch.manual_seed(0)
        with torch.device("cuda" if ON_CUDA and build is not trainer else "cpu"):
            step = build()  # the Trainer moves its model and its batches itself
        # One line calls all steps: to the tracer, a call from another line is a new loop.
        least = WARM_UP_STEPS
        while least:
            start, steps = now(), 0
            while (spent := now() - start) < SECONDS_A_BURST or steps < least:
                step()
                steps += 1
            pipe.send(spent / steps)
            least = pipe.recv()


def measure(build, modes, rounds):
    context, pipes, workers = multiprocessing.get_context("fork"), {}, []
    for name in modes:
        pipes[name], far_end = context.Pipe()
        # As daemons, or the others would keep this process waiting for good when one has failed.
        arguments = (build, MODES[name], far_end)
        workers.append(context.Process(target=serve, args=arguments, daemon=True))
        workers[-1].start()
        far_end.close()
    for pipe in pipes.values():
        pipe.recv()
    samples = [{} for _ in range(rounds)]
    for sample in samples:
        for name in random.sample(modes, len(modes)):
            pipes[name].send(1)
            sample[name] = pipes[name].recv()
    for pipe, worker in zip(pipes.values(), workers, strict=True):
        pipe.send(0)
        worker.join()
    ratios = {name: statistics.median(s[name] / s["plain"] for s in samples) for name in modes}
    return statistics.median(sample["plain"] for sample in samples), ratios


def overhead(workloads, modes, rounds):
    print(f"| workload | plain, ms a step | {' | '.join(modes[1:])} | target |")
    print("|---" * (len(modes) + 2) + "|")
    missed = False
    for name in workloads:
        build, target = WORKLOADS[name]
        # Importing it here could start CUDA, which a fork then cannot use.
        if build is trainer and not importlib.util.find_spec("transformers"):
            print(f"| {name} | not measured: it needs `pip install transformers` |")
            continue
        plain, ratios = measure(build, modes, rounds)
        met = ON_CUDA or ratios["gradguard"] <= min(target, ratios["anomaly, no NaN check"])
        missed |= not met
        cells = " | ".join(f"{ratios[mode]:.2f}" for mode in modes[1:])
        verdict = "none" if ON_CUDA else f"{target}: {'met' if met else 'MISSED'}"
        print(f"| {name} | {plain * 1000:.1f} | {cells} | {verdict} |", flush=True)
    return missed


def memory():
    """Peak memory of a loop that keeps every log of the tracer busy."""
    with gradguard.trace():
        model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Linear(8, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        peaks = []
        for step in range(1, MEMORY_STEPS + 1):
            optimizer.zero_grad()
            model(torch.from_numpy(torch.randn(2, 4).numpy())).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            model[0].weight.data.clamp_(-1, 1)
            if step % (MEMORY_STEPS // 5) == 0:
                unit = 1 << 20 if sys.platform == "darwin" else 1 << 10
                peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit)
                print(f"step {step:7,}: {peaks[-1]:.1f} MiB", flush=True)
    return peaks[-1] > peaks[0] * 1.01


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--portable", action="store_true", help="also time the portable recorder")
    parser.add_argument("--cuda", action="store_true", help="run the workloads on the GPU")
    parser.add_argument("--memory", action="store_true", help="watch memory over many steps")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    chosen = list(MODES)[: None if options.portable else -1]
    if options.memory:
        sys.exit(memory())
    sys.exit(overhead(options.workloads or list(WORKLOADS), chosen, options.rounds))
