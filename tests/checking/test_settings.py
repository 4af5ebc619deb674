import re

import pytest
from gradguard.rules import RULES
from gradguard.settings import Configuration, SettingsError

from tests.source.helpers import write

DEFAULTS = {name for name, rule in RULES.items() if rule.on_by_default}


@pytest.fixture
def enabled(tmp_path):
    def enabled(table, path="a.py", **overrides):
        write(tmp_path, {"pyproject.toml": f"[tool.gradguard]\n{table}"})
        configuration = Configuration(**overrides)
        return {rule for rule in RULES if configuration.is_enabled(rule, str(tmp_path / path))}

    return enabled


def test_select_and_ignore(enabled):
    assert enabled("") == DEFAULTS
    assert enabled("select = ['stale-graph']") == {"stale-graph"}
    assert enabled("select = ['all']\nignore = ['stale-graph']") == set(RULES) - {"stale-graph"}


def test_the_command_line_goes_first(enabled):
    table = "ignore = ['stale-graph']"
    assert enabled(table, select=["stale-graph"]) == {"stale-graph"}
    assert enabled(table, ignore=["gradient-leak"]) == DEFAULTS - {"stale-graph", "gradient-leak"}


def test_per_file_ignores(enabled):
    table = "per-file-ignores = {'tests/*' = ['all'], 'demo_*.py' = ['stale-graph']}"
    assert enabled(table, "tests/deep/a.py") == set()
    assert enabled(table, "deep/demo_1.py") == DEFAULTS - {"stale-graph"}
    assert enabled(table, "deep/tests.py") == DEFAULTS


def test_the_nearest_table_counts_and_other_tools_files_do_not(enabled, tmp_path):
    write(
        tmp_path,
        {
            "own/pyproject.toml": "\ufeff[tool.gradguard]\r\n",
            "user/pyproject.toml": "[project]\ndependencies = ['gradguard']",
            "broken/pyproject.toml": "[tool.other",
        },
    )
    assert enabled("select = []", "own/deep/a.py") == DEFAULTS
    assert enabled("select = []", "user/a.py") == enabled("select = []", "broken/a.py") == set()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("exlude = []", "tool.gradguard: unknown key `exlude`; did you mean `exclude`?"),
        ("per_file_ignores = {}", "did you mean `per-file-ignores`?"),
        ("colour = 1", "the keys are select, ignore, exclude, per-file-ignores"),
        (
            "ignore = ['stale-grph']",
            "ignore: unknown rule `stale-grph`; did you mean `stale-graph`?",
        ),
        ("per-file-ignores = {'a.py' = ['E501']}", 'ignores."a.py": unknown rule `E501`'),
        ("select = 'stale-graph'", "select: expected a list of strings"),
        ("per-file-ignores = ['a']", "per-file-ignores: expected a table"),
        ("exclude = ['!']", "tool.gradguard.exclude: "),
        ("select = [", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(enabled, table, message):
    with pytest.raises(SettingsError, match=r"pyproject\.toml: .*" + re.escape(message)):
        enabled(table)
