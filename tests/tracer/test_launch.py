"""`gradguard run` as a process: it behaves as `python` does, and its report outlives it."""

import json
import os
import signal
import subprocess
import sys
import zipfile

import gradguard
import pytest

from tests.tracer.programs import OVERWRITE, gradguard_run, python, write

SHOW = """
    import atexit, pickle, sys
    class Thing: pass
    print(sys.argv, sys.path[0], __name__, __file__, __package__, sorted(globals()))
    print("torch" in sys.modules, sys.stdin is sys.__stdin__)
    atexit.register(lambda: print(pickle.loads(pickle.dumps(Thing))))
"""


def same_as_python(folder, *arguments):
    traced, plain = gradguard_run(folder, *arguments), python(folder, *arguments)
    assert (traced.returncode, traced.stdout, traced.stderr) == (
        plain.returncode,
        plain.stdout,
        plain.stderr,
    )
    return traced


@pytest.mark.parametrize(
    "arguments",
    [
        ["sub dir/show.py", "--report", "-m", "--", "-h"],
        ["-m", "sub dir.show", "--report", "x"],
        ["show.zip", "a"],
    ],
)
def test_the_program_sees_what_python_would_show_it(tmp_path, arguments):
    (tmp_path / "sub dir").mkdir()
    write(tmp_path / "sub dir", show=SHOW)
    with zipfile.ZipFile(tmp_path / "show.zip", "w") as bundle:
        bundle.write(tmp_path / "sub dir/show.py", "__main__.py")
    assert "<class '__main__.Thing'>" in same_as_python(tmp_path, *arguments).stdout


@pytest.mark.parametrize(
    "source",
    [
        "import sys; sys.exit(7)",
        "raise SystemExit('goodbye')",
        "def f(): raise ValueError('no') from KeyError()\nf()",
        "import sys; sys.excepthook = lambda *error: print(error[2].tb_lineno); 1 / 0",
        "from signal import *; signal(SIGINT, default_int_handler); raise_signal(SIGINT)",
        "def (",
    ],
)
def test_it_ends_as_under_python(tmp_path, source):
    write(tmp_path, main=source)
    assert same_as_python(tmp_path, "main.py").returncode


def test_the_story_comes_before_torchs_own_traceback_and_into_the_report(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    write(tmp_path, main="import os; os.chdir('elsewhere'); " + OVERWRITE)
    (tmp_path / "report.json").write_text("left by an earlier run")
    traced = gradguard_run(tmp_path, "--report", "report.json", "main.py")
    plain = python(tmp_path, "main.py")
    assert traced.returncode == plain.returncode == 1
    assert traced.stderr.startswith("error[inplace-on-saved]")
    assert traced.stderr.endswith("`gradguard explain inplace-on-saved`\n\n" + plain.stderr)
    [finding] = json.loads((tmp_path / "report.json").read_text())["findings"]
    assert (finding["file"], finding["line"]) == ("main.py", 4)
    assert [(r["role"], r["line"]) for r in finding["related"]] == [("saved", 3), ("backward", 5)]
    assert sorted(os.listdir(tmp_path)) == ["elsewhere", "main.py", "report.json"]


def test_findings_survive_a_kill(tmp_path):
    write(tmp_path, main=OVERWRITE.replace("y +=", "y.data +=") + "print(flush=True); input()")
    command = [sys.executable, "-m", "gradguard", "run", "--report=report.json", "main.py"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        process.stdout.readline()
        process.kill()
        assert process.wait() == -signal.SIGKILL
    report = json.loads((tmp_path / "report.json").read_text())
    assert [finding["rule"] for finding in report["findings"]] == ["untracked-write"]
    assert report["summary"] == {"backwards": 1, "end": "cut-off"}


LOOP = """
    import torch
    w = torch.ones(3, requires_grad=True)
    try:
        for i in range(5):
            y = w.exp()
            if i == 2:
                y.data.mul_(2)
            y.sum().backward()
            print(i, end="")
    finally:
        print(" closed")
"""


@pytest.mark.parametrize(
    ("source", "arguments", "status", "printed", "summary", "closing"),
    [
        ("", ["main.py"], 0, "", (0, "finished"), "no backward ran"),
        (
            "exit(3)",
            [sys.executable, "main.py"],
            3,
            "",
            (0, "failed"),
            "no backward ran; the program failed before the end",
        ),
        (
            LOOP,
            ["--stop-after", "2", "main.py"],
            0,
            "01 closed\n",
            (2, "stopped"),
            "no findings in 2 backwards; stopped by --stop-after",
        ),
        (
            LOOP,
            [sys.executable, "main.py"],
            1,
            "01234 closed\n",
            (5, "finished"),
            "1 finding in 5 backwards",
        ),
    ],
    ids=["idle", "failed", "stopped", "finding in a command"],
)
def test_the_end_says_what_was_checked(
    tmp_path, source, arguments, status, printed, summary, closing
):
    write(tmp_path, main=source)
    options = ("--fail-on-findings", "--report", "report.json")
    done = gradguard_run(tmp_path, *options, *arguments, GRADGUARD_RECORD="record")
    assert (done.returncode, done.stdout) == (status, printed)
    assert done.stderr.splitlines()[-1] == f"gradguard: {closing}"
    assert "gradguard explain" not in done.stderr  # with a record, the run is the editor's
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["summary"] == {"backwards": summary[0], "end": summary[1]}
    # Readers of version 1 take each line of the record for a finding.
    lines = (tmp_path / "record").read_text().splitlines()
    assert [json.loads(line)["rule"] for line in lines] == [f["rule"] for f in report["findings"]]


def test_a_command_comes_from_path_unless_a_file_has_its_name(tmp_path):
    (tmp_path / "bin").mkdir()
    tool = tmp_path / "bin/train"
    tool.write_text(f"#!{sys.executable}\nimport os, sys; print(sys.argv[1:], flush=True)\n")
    tool.write_text(tool.read_text() + f"os.kill(os.getpid(), {signal.SIGTERM:d})")
    tool.chmod(0o755)
    done = gradguard_run(tmp_path, "train", "--report", PATH=str(tool.parent))
    assert (done.returncode, done.stdout) == (-signal.SIGTERM, "['--report']\n")
    (tmp_path / "train").write_text("print('the file')")
    assert gradguard_run(tmp_path, "train", PATH=str(tool.parent)).stdout == "the file\n"


def refusal(done):
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("arguments", "environment", "cause"),
    [
        (["gone.py"], {}, "cannot run 'gone.py': No such file"),
        (["-m", "gone.train"], {}, "cannot run 'gone.train'"),
        (["--report", "no/r.json", "main.py"], {}, "cannot write the report 'no/r.json'"),
        (["--report", ".", "main.py"], {}, "not a regular file"),
        (["--report", "main.py", "main.py"], {}, "would overwrite"),
        (["--stop-after", "0", "main.py"], {}, "number of backwards, from 1, not '0'"),
        (["--stop-after=-1", "main.py"], {}, "not '-1'"),
        (["--stop-after", "main.py"], {}, "not 'main.py'"),
        ([sys.executable, "-I", "main.py"], {}, "cannot trace `python -I`"),
        (["main.py"], {"GRADGUARD_RECORDER": "quick"}, "'quick', not 'fast' or 'portable'"),
        (["main.py"], {"GRADGUARD_STOP_AT": "[]"}, "cannot use GRADGUARD_STOP_AT"),
        (["main.py"], {"GRADGUARD_RECORD": "no/r.jsonl"}, "cannot write the record"),
    ],
)
def test_bad_input_gets_one_line_before_the_program_starts(tmp_path, arguments, environment, cause):
    write(tmp_path, main="print('started')")
    assert cause in refusal(gradguard_run(tmp_path, *arguments, **environment))


def test_a_mistake_in_the_settings_stops_the_run_before_it_starts(tmp_path):
    write(tmp_path, main="print('started')")
    (tmp_path / "pyproject.toml").write_text("[tool.gradguard]\nexlude = []")
    assert "unknown key `exlude`" in refusal(gradguard_run(tmp_path, "main.py"))


def test_no_torch_and_an_old_torch(tmp_path):
    write(tmp_path, main="print('started')")
    server = os.path.dirname(os.path.dirname(gradguard.__file__))

    def without_site_packages():
        return python(tmp_path, "-S", "-m", "gradguard.tracer", "main.py", PYTHONPATH=server)

    assert "torch is not installed in" in refusal(without_site_packages())
    (tmp_path / "torch").mkdir()
    write(tmp_path / "torch", __init__="", version="__version__ = '1.13.1+cu117'")
    assert "torch 1.13.1+cu117" in refusal(without_site_packages())


def test_a_childs_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "site").mkdir()
    write(tmp_path / "site", sitecustomize="MINE = 1")
    child = "import sys; print(sys.modules['sitecustomize'].MINE, sys.path)"
    write(
        tmp_path, main=f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    )
    path = {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *sys.path])}
    traced = gradguard_run(tmp_path, "main.py", **path)
    assert (traced.stdout, traced.stderr) == (python(tmp_path, "main.py", **path).stdout, "")


def test_importing_gradguard_imports_nothing_else(tmp_path):
    code = "import sys; old = {*sys.modules}; import gradguard; print(*{*sys.modules} - old)"
    assert set(python(tmp_path, "-c", code).stdout.split()) <= {"gradguard", "__future__"}


@pytest.mark.skipif(not hasattr(signal, "SIGURG"), reason="there it ends only the thread")
def test_a_stop_in_a_thread_ends_the_program(tmp_path):
    write(
        tmp_path,
        main="""
        import queue, threading, torch
        results = queue.Queue()
        def train():
            while True:
                torch.ones(1, requires_grad=True).backward()
        try:
            threading.Thread(target=train).start()
            results.get()
        finally:
            print("closed")
        """,
    )
    done = gradguard_run(tmp_path, "--stop-after", "2", "main.py")
    assert (done.returncode, done.stdout) == (0, "closed\n")
    assert done.stderr == "gradguard: no findings in 2 backwards; stopped by --stop-after\n"


def test_nothing_is_printed_on_the_line_of_a_progress_bar(tmp_path):
    pytest.importorskip("tqdm")
    silent = OVERWRITE.replace("y +=", "y.data +=")
    write(tmp_path, main=f"import tqdm\nbar = tqdm.tqdm(total=2)\n{silent}bar.refresh()\n")
    stderr = gradguard_run(tmp_path, "--fail-on-findings", "main.py").stderr
    assert "it/s]\nerror[untracked-write]" in stderr
    assert "it/s]\ngradguard: 1 finding" in stderr
