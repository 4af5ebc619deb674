"""A wait for the GPU spoils the capture of a graph, and the tracer's own work would be replayed."""

import pytest

from tests.tracer.programs import check_same_weights, only_on

pytestmark = only_on("cuda")

CAPTURE = """
        opt = torch.optim.Adam(net.parameters(), capturable=True)
        def forward_and_backward():
            y = net(x)
            y.data.mul_(1)
            y.square().sum().backward()
            for p in net.parameters():
                p.grad.div_(2)
        def update():
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            opt.step()
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range({warm_up}):
                opt.zero_grad()
                forward_and_backward()
                update()
        torch.cuda.current_stream().wait_stream(side)
        opt.zero_grad()
        with torch.cuda.graph(graph):
            forward_and_backward()
            {inside}
        for _ in range(30):
            graph.replay()
            {outside}
"""


@pytest.mark.parametrize("warm_up", [3, 40])  # during the survey, and in a steady loop
@pytest.mark.parametrize(("inside", "outside"), [("update()", "pass"), ("pass", "update()")])
def test_gradients_changed_by_hand_are_captured_as_they_are(run, execute, warm_up, inside, outside):
    source = CAPTURE.format(warm_up=warm_up, inside=inside, outside=outside)
    outcome = check_same_weights(run, execute, source)
    assert outcome.stderr.count("replays of a CUDA graph are not checked") == 1


def test_the_check_for_nans_leaves_a_capture_alone(run, execute, monkeypatch):
    monkeypatch.setenv("GRADGUARD_CHECK_NAN", "1")
    check_same_weights(run, execute, CAPTURE.format(warm_up=3, inside="update()", outside="pass"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "graphed",
    [
        "torch.cuda.make_graphed_callables(net, (x,))",
        "torch.compile(net, mode='reduce-overhead')",
    ],
    ids=["callables", "compiled"],
)
def test_a_graphed_model_is_trained_and_checked(run, execute, graphed):
    source = f"""
        torch.compiler.reset()
        model, opt = {graphed}, sgd(net)
        for _ in range(12):
            opt.zero_grad()
            model(x).square().sum().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            opt.step()
        opt.zero_grad()
        model(x).square().sum().backward()
        pass
        opt.step()  # @step-without-grad
    """
    check_same_weights(run, execute, source)
    run(source.replace("pass", "opt.zero_grad()")).assert_as_marked()
