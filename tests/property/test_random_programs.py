"""Real torch judges the checker and its safe fixes on random programs.

GRADGUARD_PROGRAMS=20000 makes a long run, GRADGUARD_SEED=1 other programs; `-s` shows the counts.
"""

import os

import pytest
import torch
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from tests.property.judging import wrong_geometries
from tests.property.programs import source_of, write_without_hazards
from tests.property.surveys import Survey

PROGRAMS = int(os.environ.get("GRADGUARD_PROGRAMS", "1200"))
SEED = int(os.environ.get("GRADGUARD_SEED", "0"))
# Hypothesis mixes the source code's constants into integers, so an edit would change the programs.
SEEDS = st.tuples(*[st.booleans()] * 32).map(lambda bits: sum(b << n for n, b in enumerate(bits)))

pytestmark = pytest.mark.filterwarnings("ignore:The recursion limit")  # the analysis raises it


@pytest.fixture(autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def for_seeds(count, check):
    # A smaller seed gives no smaller program, so `shrink` does the shrinking.
    quick = settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    seed(SEED)(quick(given(SEEDS)(check)))()


def test_findings_and_safe_fixes_agree_with_torch(tmp_path):
    survey = Survey(tmp_path, most_shrunk=PROGRAMS)
    for_seeds(PROGRAMS, lambda number: survey.add_operations(number))
    print(survey.table())
    assert not survey.failures, "\n\n".join(survey.failures)
    # The programs must stay worth the trouble.
    assert survey.counts["judge found"] > PROGRAMS / 10 < survey.counts["judge quiet"]
    assert survey.counts["judge_fixes fixed"] > PROGRAMS / 100


def test_known_shapes_strides_and_dtypes_are_those_of_torch(tmp_path):
    def check(number):
        text = source_of(write_without_hazards(number))
        assert not wrong_geometries(text, tmp_path), text

    for_seeds(PROGRAMS // 6, check)
