"""Runs the tests of the rules again on each device that is at hand, in a process of its own."""

import sys
import threading
from pathlib import Path

import pytest
import torch

from tests.tracer import stand_in
from tests.tracer.programs import only_on, python

RULE_TESTS = (
    "failures",
    "forbidden",
    "gradients",
    "hidden_writes",
    "checkpoints",
    "devices",
    "nans",
    "flow",
)


def assert_tests_pass(device, names, *options):
    files = [f"tests/tracer/test_{name}.py" for name in names]
    quiet = ["-q", "--tb=line", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"]
    root = Path(__file__).parents[2]
    done = python(root, "-m", "pytest", *quiet, *options, *files, GRADGUARD_TEST_DEVICE=device)
    assert done.returncode == 0, done.stdout[-5000:]


@only_on("cpu")
@pytest.mark.skipif(not stand_in.COMPILER, reason="the stand-in device needs a C++ compiler")
@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in device is built only on Linux")
def test_the_rules_hold_on_a_stand_in_device():
    assert_tests_pass(stand_in.NAME, RULE_TESTS, "-k", "fast")


@only_on("cpu")
@pytest.mark.skipif(not torch.cuda.device_count(), reason="there is no CUDA device")
@pytest.mark.parametrize("name", [*RULE_TESTS, "gpu_training", "cuda_graphs"])
def test_the_rules_hold_on_cuda(name):
    assert_tests_pass("cuda", [name])


@only_on("cuda", stand_in.NAME)
def test_the_backward_has_a_thread_of_its_own(run):
    outcome = run("""
        import threading
        threads = []
        w.register_hook(lambda _: threads.append(threading.get_ident()))
        (w * 2).sum().backward()
    """)
    assert outcome.variables["threads"] not in ([], [threading.get_ident()])
