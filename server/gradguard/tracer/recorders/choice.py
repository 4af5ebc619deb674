"""Picks a recorder. The fast one leans on private parts of torch, so it must prove itself first."""

from __future__ import annotations

import torch

from gradguard.tracer.errors import print_message
from gradguard.tracer.recorders import Recorder
from gradguard.tracer.recorders.fast import FastRecorder
from gradguard.tracer.recorders.portable import PortableRecorder
from gradguard.tracer.tensors import C, storage_id
from gradguard.tracer.writes import WriteLog


def start_recorder(log: WriteLog, wanted: str | None) -> Recorder:
    if wanted != "portable":
        try:
            return _tested_fast_recorder(log)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            print_message(
                f"the fast recorder fails its self-test ({cause}); using the portable one"
            )
    return PortableRecorder(log)


def _tested_fast_recorder(log: WriteLog) -> Recorder:
    with C.DisableTorchFunction(), C._DisableTorchDispatch(), torch.inference_mode(False):
        expected = _run_test_writes()
        recorder = FastRecorder(log)
        try:
            tensor = _run_test_writes()
            if tensor._version != expected._version or not torch.equal(tensor, expected):
                raise AssertionError("it changes a result")
            if log.versions_of(storage_id(tensor)) != set(range(tensor._version)):
                raise AssertionError("it misses a write")
        except BaseException:
            recorder.stop()
            raise
        finally:
            log.clear()  # the program will use the same addresses
    recorder.switch(True)  # leaving those guards has put the thread's old keys back
    return recorder


def _run_test_writes() -> torch.Tensor:
    """One write of each kind that the recorder treats in its own way. Draws no random number."""
    tensor = torch.ones(3, dtype=torch.float32, device="cpu")
    other = torch.arange(3, dtype=torch.float32, device="cpu")
    tensor += 0.1
    tensor.mul_(other).tanh_()
    tensor[0] = 3
    torch.pow(2, tensor.clone(), out=tensor)
    torch._foreach_add_([tensor], [other])
    tensor.copy_(tensor.sum())
    return tensor
