"""What only a real process shows: terminals, pipes, encodings and imports."""

import os
import subprocess
import sys

import pytest
from gradguard.cli import console
from gradguard.cli.main import main

from tests.cli.checks import BUGGY, COMMAND, check, check_in_process_of_its_own
from tests.source.helpers import write


@pytest.fixture(autouse=True)
def buggy_file(in_tmp_path):
    write(".", {"a.py": BUGGY})


def on_a_terminal(stream):
    """What `check` writes to a terminal that is that stream."""
    screen, terminal = os.openpty()
    with open(terminal, "w") as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, stream, file)
        main(["check", "--format", "concise"])
        print("end", file=file, flush=True)
        shown = b""
        while b"end\r\n" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    return shown.decode().removesuffix("end\r\n")


def test_colour_on_a_terminal_unless_it_is_declined(monkeypatch):
    assert "\x1b[1;31merror" in on_a_terminal("stdout")
    monkeypatch.setenv("NO_COLOR", "1")
    assert on_a_terminal("stdout").startswith("a.py:4:1: error")


def test_progress_shows_only_on_a_terminal_and_is_wiped(monkeypatch):
    monkeypatch.setattr(console.Progress, "DELAY", 0)
    assert on_a_terminal("stderr") == "\rChecked 1 of 1 files\r" + " " * 20 + "\r"
    assert check().err == ""


def test_a_reader_that_went_away_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "check"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_one():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "check"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr == "gradguard: error: cannot write the output: No space left on device\n"


def test_a_console_that_lacks_a_character(monkeypatch):
    write(".", {"a.py": BUGGY.replace("y", "名")})
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    result = check_in_process_of_its_own()
    assert (result.status, result.err) == (1, "")
    assert "\\u540d += 1" in result.out


def test_the_users_modules_are_never_run():
    write(".", dict.fromkeys(["argparse.py", "ast.py", "json.py"], "raise SystemExit(9)"))
    assert check_in_process_of_its_own("--format", "json").places == [("a.py", 4, 1)]


def test_a_small_check_imports_nothing_heavy(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    log = check_in_process_of_its_own("a.py").err
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "gradguard.source.workspace" in imported
    heavy = {"torch", "libcst", "pygls", "multiprocessing", "dataclasses", "inspect"}
    assert not imported & heavy
