"""A checkpoint hides wrong gradients, so that a program runs does not show that it is correct."""

from pathlib import Path

import pytest

from tests.analysis.twins import programs
from tests.fixes.fixing import weights

WITHOUT = "checkpoint = lambda function, *inputs, **options: function(*inputs)\n"


@pytest.mark.parametrize("program", programs(Path(__file__).parent / "fixtures/checkpoints.md"))
def test_a_program_with_no_finding_has_the_right_gradients(program, tmp_path):
    text = program.variant("good")[0]["main.py"]
    plain = text.replace("from torch.utils.checkpoint import checkpoint\n", WITHOUT)
    expected = weights(plain, tmp_path / "plain", copy_saves=True)
    assert weights(text, tmp_path / "checkpointed") == pytest.approx(expected, abs=1e-6)
