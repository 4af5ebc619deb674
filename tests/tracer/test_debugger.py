"""Under debugpy: stop at the backward with the story, then rerun and stop before the write."""

import json

import pytest
from gradguard.tracer import debugger

from tests.tracer.dap import Debugger
from tests.tracer.programs import write

PROGRAM = """\
    import torch
    w = torch.ones(1, requires_grad=True)
    def double(t):
        t *= 2
    for i in range(5):
        y = w.exp()
        double(y if i == 3 else y.clone())
        y.sum().backward()
"""


def test_stops_at_the_backward_and_then_before_the_write(tmp_path):
    write(tmp_path, train=PROGRAM)
    program, record = tmp_path / "train.py", tmp_path / "record.jsonl"
    with Debugger() as session:
        session.launch(program, {"GRADGUARD_RECORD": str(record)})
        stopped, frame = session.stop()
        assert (stopped["reason"], frame["line"]) == ("exception", 8)
        assert session.evaluate(frame, "i") == "3"
        story = session.request("exceptionInfo", threadId=session.thread)
        line = json.loads(record.read_text().splitlines()[-1])
        assert session.event("gradguardFinding")["body"] == line
        assert story["exceptionId"] == "gradguard: inplace-on-saved"
        message, why, first, *_ = story["description"].splitlines()
        assert message == line["message"]
        assert line["why"].startswith(why.removeprefix("Why: "))
        assert first.startswith("1. train.py:6: `w.exp()` saves")
        assert "gradguard explain" not in line["run"]["text"]
        session.request("continue", threadId=session.thread)
        assert session.event("exited")["body"]["exitCode"] == 1
    hit = line["run"]["write"]
    assert (line["file"], hit["file"], hit["line"], hit["hit"]) == (str(program),) * 2 + (4, 4)

    with Debugger() as session:
        session.launch(program, {"GRADGUARD_STOP_AT": json.dumps(hit)}, justMyCode=False)
        stopped, frame = session.stop()
        assert (stopped["reason"], frame["name"], frame["line"]) == ("breakpoint", "double", 4)
        assert session.evaluate(frame, "i, t._version, round(t.item())") == "(3, 0, 3)"
        assert session.event("gradguardWrite")["body"] == hit
        session.request("next", threadId=session.thread)
        assert session.stop()[1]["source"]["path"] == str(program)
        session.request("continue", threadId=session.thread)
        assert session.stop()[1]["line"] == 8


@pytest.mark.parametrize(
    "write", ["opt.step()", "net[2].weight.data.add_(1)", "bank.data = bank + 1"]
)
def test_a_rerun_comes_to_the_same_hit_before_it_writes(run, tmp_path, monkeypatch, write):
    source = f"""
        opt, bank = sgd(net), x + 1
        for i in range(4):
            opt.zero_grad()
            before = net[2].weight.sum().item(), bank.sum().item()
            late = (net(x) * bank).sum()
            net(x).sum().backward()
            {write}
            if i == 2:
                late.backward()
    """
    record, stops = tmp_path / "record.jsonl", []
    monkeypatch.setenv("GRADGUARD_RECORD", str(record))
    run(source)
    hit = json.loads(record.read_text())["run"]["write"]

    def stop(_, frame):
        i, net, bank, before = map(frame.f_globals.get, ("i", "net", "bank", "before"))
        stops.append((i, before == (net[2].weight.sum().item(), bank.sum().item())))

    monkeypatch.setattr(debugger, "stop_at_write", stop)
    hit["file"] = hit["file"].replace("program0", "program1")
    monkeypatch.setenv("GRADGUARD_STOP_AT", json.dumps(hit))
    run(source)
    assert stops == [(2, True)]
