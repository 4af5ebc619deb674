"""Real torch judges the errors and safe fixes on random training programs, and the judge is tested.

`python -m benchmarks.fuzz training --seed 1 --count 5000` makes a long run.
"""

import pytest
from gradguard.findings import Finding, Span

from tests.property.surveys import Survey, program_numbers
from tests.property.training_judging import Original, judge_findings
from tests.property.training_programs import Program, write_training_program
from tests.property.training_vocabulary import IMPORTS

PROGRAMS = 100

pytestmark = pytest.mark.filterwarnings("ignore:The recursion limit")  # the analysis raises it

STEP = """
def step(net, opt, weight):
    opt.zero_grad()
    h = net(torch.randn(4, 4)).tanh()
    h += weight
    print("forward", h.dtype)
    h.sum().backward()
    print("backward")
    opt.step()
"""
SCRIPT = """
from library import step
net = nn.Linear(4, 4)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
step(net, opt, WEIGHT)
print(net.state_dict())
"""
CURED = STEP.replace("h += weight", "h = (h + weight).to(h.dtype)")


def two_callers(library):
    files = {
        "library": library,
        "train": SCRIPT.replace("WEIGHT", "torch.ones(4, dtype=torch.float64)"),
        "finetune": SCRIPT.replace("WEIGHT", "0.5"),
    }
    files = {name: IMPORTS + text for name, text in files.items()}
    return Program(files, [("train",), ("finetune",)])


def test_no_error_is_false_and_no_safe_fix_is_wrong(tmp_path):
    survey = Survey(tmp_path, most_shrunk=3)
    for number in program_numbers(0, PROGRAMS):
        survey.add_training(number)
    print(survey.table())
    assert not survey.failures, "\n\n".join(survey.failures)
    # The programs must stay worth the trouble.
    assert survey.counts["quiet"] > PROGRAMS / 4 < survey.counts["found"]
    assert survey.counts["invalid"] < PROGRAMS / 10 < survey.counts["fixed"]


def test_leaving_out_a_feature_keeps_the_others():
    for number in program_numbers(0, PROGRAMS):
        whole = write_training_program(number)
        for feature in whole.features:
            others = tuple(other for other in whole.features if other != feature)
            assert write_training_program(number, {feature}).features == others


@pytest.mark.parametrize(
    ("library", "fault"),
    [
        (CURED, None),
        (STEP, "train: no finding is left, but a hazard is: raises: modified by an inplace"),
        (STEP.replace("h += weight", "h = h + weight"), "train: other output"),
        (CURED.replace("h + weight", "h + weight.clone()"), "finetune: raises: 'float' object"),
        (CURED.replace("h + weight", "h.detach() * 2 - h + weight"), "train: other gradients"),
        (CURED.replace('print("backward")', "pass"), "train: other output"),
        (CURED + "    opt.param_groups[0]['params'][0].data += 1\n", "train: other output"),
    ],
    ids=["right", "same crash", "dtype", "second caller", "gradients", "print", "weights"],
)
def test_the_judge_tells_right_fixes_from_wrong_ones(library, fault):
    found = Original(two_callers(STEP)).fault_of(two_callers(library).files, is_hazard_left=False)
    assert found.startswith(fault) if fault else found is None


@pytest.mark.parametrize(
    ("library", "rule", "severity", "verdict"),
    [
        (STEP, "inplace-on-saved", "error", "found"),
        (STEP, "inplace-on-saved", "warning", "warned"),
        (CURED, "inplace-on-saved", "error", "false alarm"),
        (CURED, "inplace-on-saved", "warning", "quiet"),
        (CURED, "step-without-grad", "error", "false alarm"),
        (CURED, "untracked-write", "error", "false alarm"),
        (STEP.replace("h +=", "h.data +="), "untracked-write", "error", "silent hazard found"),
    ],
    ids=["raises", "warning", "runs", "warning only", "has gradients", "no write", "silent write"],
)
def test_the_judge_tells_true_errors_from_false_ones(library, rule, severity, verdict):
    finding = Finding(rule, severity, "", Span("library.py", 1, 1, 1, 1))
    assert judge_findings(Original(two_callers(library)), [finding]).verdict == verdict
