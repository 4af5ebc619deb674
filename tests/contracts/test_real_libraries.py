"""The same programs on the real libraries, which judge their labels: `scripts/test contracts`."""

import os
import sys
from unittest import mock

import pytest

from tests.analysis.twins import assert_torch_agrees, programs
from tests.contracts.test_checker import PAGES

DISTRIBUTED = [page for page in PAGES if page.stem == "deepspeed"]

# The libraries read these when they are imported.
os.environ.update(HF_HUB_OFFLINE="1", CUDA_VISIBLE_DEVICES="", DS_ACCELERATOR="cpu")


@pytest.mark.parametrize("program", programs(*(page for page in PAGES if page not in DISTRIBUTED)))
def test_label(program, tmp_path):
    assert_torch_agrees(program, tmp_path)


@pytest.mark.usefixtures("one_rank")
class TestDistributed:
    """These share a process group, since DeepSpeed keeps the first. A Trainer must not see it."""

    @pytest.mark.parametrize("program", programs(*DISTRIBUTED))
    def test_label(self, program, tmp_path):
        assert_torch_agrees(program, tmp_path)


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    from tests.contracts.tiny_models import save_all

    folder = tmp_path_factory.mktemp("pretrained")
    save_all(folder)
    return folder


@pytest.fixture(autouse=True)
def _fresh_libraries(pretrained, monkeypatch):
    """Lets `from_pretrained("tiny-llama")` find its model, and clears what a program leaves."""
    from accelerate.state import AcceleratorState, GradientState

    monkeypatch.chdir(pretrained)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")  # else it prints torch's error and exits
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    # PyG generates a module for each layer, and finds it again by the name of the class.
    for name in [name for name in sys.modules if name.startswith("__main___")]:
        del sys.modules[name]


@pytest.fixture(scope="class")
def one_rank():
    import deepspeed
    import torch.distributed as dist

    loopback = "lo0" if sys.platform == "darwin" else "lo"
    with (
        mock.patch.dict(os.environ, LOCAL_RANK="0", GLOO_SOCKET_IFNAME=loopback),
        # One rank does not need this operator, which takes minutes to compile.
        mock.patch.dict(deepspeed.ops.__compatible_ops__, deepspeed_shm_comm=False),
    ):
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        yield
        dist.destroy_process_group()
