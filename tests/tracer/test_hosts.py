"""The tracer inside other hosts: a `with` block, pytest, and a Jupyter kernel."""

import json
import sys
import textwrap

import gradguard
from jupyter_client.manager import KernelManager

from tests.tracer.programs import OVERWRITE, python, write


def test_a_block_sees_what_was_made_and_imported_before_it(execute, tmp_path, capsys):
    report = tmp_path / "report.json"
    _, variables, error = execute(f"""
        import gradguard, sys
        from torch.nn.utils import clip_grad_norm_
        opt = sgd(net)
        schedule = torch.optim.lr_scheduler.StepLR(opt, 1)
        net(x).sum().backward()
        opt.step()
        with gradguard.trace({str(report)!r}) as outer, gradguard.trace() as inner:
            for _ in range(2):
                schedule.step()
                opt.zero_grad()
                net(x).sum().backward()
                opt.step()
                clip_grad_norm_(net.parameters(), 1)
        opt.zero_grad()
        opt.step()
    """)
    assert error is None
    assert [finding.rule for finding in variables["outer"].findings] == ["misplaced-clip"]
    assert variables["inner"].findings == variables["outer"].findings
    assert len(json.loads(report.read_text())["findings"]) == 1
    assert capsys.readouterr().err.count("[misplaced-clip]") == 1
    assert gradguard.tracer.activation.session is None


def test_pytest_fails_a_test_with_a_finding(tmp_path):
    write(
        tmp_path,
        test_model="""
        import pytest, torch
        def gradient(hide):
            y = torch.ones(3, requires_grad=True).exp()
            (y.data if hide else y.clone()).mul_(2)
            y.sum().backward()
        @pytest.mark.parametrize("hide", [True, False, 1])
        def test_silent(hide):
            gradient(hide)
        def test_raises():
            torch.ones(1, requires_grad=True).zero_()
        """,
    )
    options = "--gradguard", "-p", "no:hypothesispytest", "-r", "N"
    done = python(tmp_path, "-m", "pytest", *options, GRADGUARD_RECORD="record")
    assert "gradguard explain" not in done.stdout  # the editor installs no such command
    assert "3 failed, 1 passed" in done.stdout
    assert done.stdout.count("error[untracked-write]") == 2
    assert done.stdout.count("error[inplace-on-leaf]") == 1


def test_without_the_flag_pytest_loads_none_of_the_tracer(tmp_path):
    write(
        tmp_path,
        test_modules="""
        import sys
        def test_modules():
            loaded = {name for name in sys.modules if name.startswith(("gradguard", "torch"))}
            assert loaded == {"gradguard", "gradguard.tracer", "gradguard.tracer.pytest_plugin"}
        """,
    )
    assert "1 passed" in python(tmp_path, "-m", "pytest", "-p", "no:hypothesispytest").stdout


def test_load_ext_in_a_real_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    # Jupyter picks TCP ports before the kernel binds them, and another test may take one.
    address = {"ip": "127.0.0.1"} if sys.platform == "win32" else {"transport": "ipc", "ip": "k"}
    manager = KernelManager(connection_file=str(tmp_path / "kernel.json"), **address)
    manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel", "-f", "{connection_file}"]
    manager.start_kernel(cwd=str(tmp_path))
    client = manager.blocking_client()

    def cell(source):
        messages = []
        client.execute_interactive(
            textwrap.dedent(source), output_hook=messages.append, timeout=120
        )
        contents = [message["content"] for message in messages]
        return "".join(each.get("text", "") + each.get("evalue", "") for each in contents)

    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        assert cell("%load_ext gradguard") == ""
        *forward, backward = OVERWRITE.splitlines()
        assert cell("\n".join(forward)) == ""
        output = cell(backward)
        assert "error[inplace-on-saved]: `y += 1`" in output
        assert "--> <Cell In[2]>:4:1" in output
        assert "1 | y.sum().backward()" in output
        assert "modified by an inplace operation" in output
        assert "error[inplace-on-saved]" in cell(backward)
        assert "error[inplace-on-leaf]: `w.zero_()`" in cell("%time pass\nw.zero_()")
        cell("%unload_ext gradguard")
        assert "error[" not in cell(OVERWRITE)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
