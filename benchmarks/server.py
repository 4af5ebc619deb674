"""How fast the language server answers, and whether its memory stays flat. Linux only.

    python -m benchmarks.server [--script FILE] [--edits N]

It drives a real server over its standard streams, with the debounce set to zero. Times are the CPU
time of the whole server process, since the wall clock also counts whatever else the machine does.
The script is five copies of fixtures/experiment.py, each a whole training run, unless one is given.
"""

from __future__ import annotations

import argparse
import ast
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tests.lsp.editor import CAPABLE, COMMANDS, Editor
from tests.lsp.programs import GAN

SERVER = (
    "from gradguard.lsp import scheduler, server; scheduler.DEBOUNCE_SECONDS = 0; server.main()"
)
HEADER = """\
import argparse, copy, json, logging, os, random, time

import torch
import torch.nn.functional as F
from torch import nn

log = logging.getLogger(__name__)


"""
ROUNDS = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--script", type=Path, help="a training script of your own")
    parser.add_argument("--edits", type=int, default=5000, help="for the memory figure")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        script = arguments.script.resolve() if arguments.script else folder / "train.py"
        text = script.read_text() if arguments.script else training_script()
        with start(folder) as editor:
            measure_edits(editor, script, text)
            measure_requests(editor, folder)
        if arguments.edits:
            with start(folder / "empty") as editor:
                measure_memory(editor, folder / "gan.py", arguments.edits)


def training_script() -> str:
    experiment = (Path(__file__).parent / "fixtures" / "experiment.py").read_text()
    names = "ABCDE"
    calls = "".join(f"    main_{name}()\n" for name in names)
    body = "".join(experiment.replace("NAME", name) for name in names)
    return f'{HEADER}{body}if __name__ == "__main__":\n{calls}'


def measure_edits(editor: Editor, script: Path, text: str) -> None:
    uri = editor.open(script, text)
    editor.wait_until_idle()
    parses, edits, totals = [], [], []
    for number in range(ROUNDS):
        started = time.process_time()
        ast.parse(text)
        parses.append(time.process_time() - started)
        before = cpu_spent(editor)
        edit(editor, uri, f"{text}\nedit = {number}\n")
        edits.append(cpu_spent(editor) - before)
        editor.wait_until_idle()
        totals.append(cpu_spent(editor) - before)
    parse, edited, total = map(statistics.median, (parses, edits, totals))
    print(f"{script.name}: {len(text.splitlines()):,} lines, {editor.status['message'] or 'whole'}")
    print(f"  ast.parse            {1000 * parse:6.1f} ms")
    print(f"  edit to diagnostics  {1000 * edited:6.1f} ms, {edited / parse:.1f} times ast.parse")
    print(f"  with what follows    {1000 * total:6.1f} ms, {total / parse:.1f} times ast.parse")
    editor.close(uri)


def measure_requests(editor: Editor, folder: Path) -> None:
    uri = editor.open(folder / "open.py", training_script() + GAN)
    assert editor.diagnostics(uri)
    requests = {
        "hover": lambda: editor.hover(uri, "opt_d.step()"),
        "code actions": lambda: editor.actions(uri, "opt_d.step()"),
    }
    editor.received.clear()
    for name, request in requests.items():
        cost = statistics.median(cpu_of(editor, request) for _ in range(ROUNDS))
        print(f"  {name:20} {1000 * cost:6.1f} ms")
    print(f"  analyses for those   {len(editor.params_of('gradguard/status')):4}")

    for number in range(500):
        (folder / f"train{number}.py").write_text(training_script())
    check = editor.send("workspace/executeCommand", command="gradguard.server.checkWorkspace")
    editor.until(lambda: len(editor.params_of("$/progress")) > 2)
    print("during a workspace check, by the wall clock:")
    for name, request in requests.items():
        times = [wall_of(request) for _ in range(ROUNDS)]
        middle, worst = 1000 * statistics.median(times), 1000 * max(times)
        print(f"  {name:20} {middle:6.1f} ms, at worst {worst:.0f} ms")
    assert not editor.has_answered(check)


def measure_memory(editor: Editor, path: Path, edits: int) -> None:
    """Every edit is analysed or half-typed, moves the finding, and is followed by a hover."""
    uri = editor.open(path, GAN)
    print("resident memory:")
    for number in range(1, edits + 1):
        line = f"edit_{number} = {'(' if number % 5 == 0 else number}\n"
        edit(editor, uri, "\n" * (number % 7) + line + GAN)
        assert editor.hover(uri, "opt_d.step()")
        editor.received.clear()
        if number % max(edits // 5, 1) == 0 or number == 100:
            print(f"  after {number:5,} edits    {resident_megabytes(editor):6.1f} MB")


def start(folder: Path) -> Editor:
    return Editor(CAPABLE, {"commands": COMMANDS}, folder, [sys.executable, "-c", SERVER])


def edit(editor: Editor, uri: str, text: str) -> None:
    editor.type(uri, text)
    editor.until(lambda: editor.published.get(uri, {}).get("version") == editor.versions[uri])


def cpu_spent(editor: Editor) -> float:
    """Short by at most one tick of the kernel's clock, while a thread is running."""
    threads = Path(f"/proc/{editor.process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def cpu_of(editor: Editor, action: Callable[[], object]) -> float:
    before = cpu_spent(editor)
    action()
    time.sleep(0.02)  # a thread's time is booked when it goes to sleep
    return cpu_spent(editor) - before


def wall_of(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def resident_megabytes(editor: Editor) -> float:
    status = Path(f"/proc/{editor.process.pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1024


if __name__ == "__main__":
    main()
