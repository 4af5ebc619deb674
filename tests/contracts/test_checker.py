"""The checker on programs that use installed libraries. None of the libraries is needed.

tests/analysis/twins.py describes the format of the pages under fixtures/.
"""

from pathlib import Path

import pytest

from tests.analysis.twins import assert_checker_agrees, programs

PAGES = sorted((Path(__file__).parent / "fixtures").glob("*.md"))


@pytest.mark.parametrize("program", programs(*PAGES, with_gaps=True))
def test_checker(program, tmp_path):
    for finding in assert_checker_agrees(program, tmp_path):
        for place in (finding, *finding.related, *finding.story):
            assert Path(place.span.file).is_relative_to(tmp_path)
