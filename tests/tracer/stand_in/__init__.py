"""A device in plain memory that torch treats as a GPU: its backward has a thread of its own."""

import contextlib
import os
import shutil
import subprocess
import types
from pathlib import Path

import torch

NAME = "standin"
COMPILER = shutil.which(os.environ.get("CXX", "c++"))


def build(folder):
    """Takes about ten seconds."""
    library, root = Path(folder, "device.so"), Path(torch.__file__).parent
    source = Path(__file__).with_name("device.cpp")
    options = ["-std=c++20", "-O0", "-w", "-fPIC", "-shared", f"-I{root}/include"]
    linking = [f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-lc10", "-ltorch_cpu"]
    subprocess.run([COMPILER, *options, source, *linking, "-o", library], check=True)
    return library


def install(library):
    """This cannot be undone, and has to come before the process's first backward."""
    torch.ops.load_library(library)
    torch.utils.rename_privateuse1_backend(NAME)
    module = types.ModuleType(NAME)
    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        device=lambda *_: contextlib.nullcontext(),
        _is_in_bad_fork=lambda: False,
        manual_seed_all=lambda seed: None,
        get_amp_supported_dtype=lambda: [torch.bfloat16, torch.float16],
        get_rng_state=lambda *_: torch.get_rng_state(),
        set_rng_state=lambda state, *_: torch.set_rng_state(state),
    )
    torch._register_device_module(NAME, module)
