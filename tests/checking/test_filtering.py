import pytest
from gradguard.checking.filtering import reportable
from gradguard.findings import Finding
from gradguard.settings import Configuration
from gradguard.source.workspace import Workspace

from tests.source.helpers import calls, load, notebook, write


def shown(source, **options):
    """The calls of `f` that are still reported, when each has a finding."""
    findings = [Finding("stale-graph", "error", "", source.span(call)) for call in calls(source)]
    kept = reportable(findings, Workspace(), Configuration(), **options)
    return [source.code_at(finding.span) for finding in kept]


@pytest.mark.parametrize(
    "text",
    [
        "f(1)  # gradguard: ignore[stale-graph]",
        "f(1)  #gradguard:ignore[ backward-twice, stale-graph ] it is meant",
        "f(1)  # noqa: E501  # gradguard: ignore",
        "f(1)  # gradguard: ignore[gradient-leak] # gradguard: ignore[stale-graph]",
        "g(  # gradguard: ignore[stale-graph]\n  f(1),\n  2,\n)",
        "g(\n  f(1),\n  2,\n)  # gradguard: ignore[stale-graph]",
        "g(\n  f(\n  1  # gradguard: ignore[stale-graph]\n),\n)",
        "x = f(1) + \\\r\n  2  # gradguard: ignore\r\n",
        "x = f(1), '''\n'''  # gradguard: ignore",
        """x = f"{d["#"]:#x} {{'", f(1)  # gradguard: ignore""",
    ],
)
def test_a_comment_silences_its_statement_alone(tmp_path, text):
    assert shown(load(tmp_path, f"f(0)\n{text}\nf(2)")) == ["f(0)", "f(2)"]


@pytest.mark.parametrize(
    "text",
    [
        "f(1)  # gradguard: ignore[backward-twice]",
        "f(1)  # gradguard: ignore[]",
        "f(1)  # gradguard: ignore[stale-graph",
        "f(1)  # gradguard: ignored",
        "f(1), '# gradguard: ignore'",
        "f(1), '\\'# gradguard: ignore'",
        "f(1), '''\n# gradguard: ignore\n'''",
        "# gradguard: ignore\nf(1)",
        "for x in y:  # gradguard: ignore\n  f(1)",
        "g(\n  f(1),\n  2,  # gradguard: ignore\n)",
    ],
)
def test_what_only_looks_like_one_silences_nothing(tmp_path, text):
    assert shown(load(tmp_path, text)) == ["f(1)"]


def test_comments_in_a_notebook(tmp_path):
    cells = ["!echo (\n%time f(1)  # gradguard: ignore\nf(2)", "\nf(3)"]
    assert shown(load(tmp_path, notebook(*cells), "a.ipynb")) == ["f(2)", "f(3)"]


def test_a_mistyped_rule_is_pointed_out(tmp_path):
    warnings = []
    source = load(tmp_path, "\nf(1)  # gradguard: ignore[stale_graph]")
    assert shown(source, warn=warnings.append) == ["f(1)"]
    assert warnings == [f"{source.path}:2: unknown rule `stale_graph`; did you mean `stale-graph`?"]


def test_an_excluded_file_is_quiet_unless_it_is_named(tmp_path):
    write(tmp_path, {"pyproject.toml": "[tool.gradguard]\nexclude = ['vendor']"})
    source = load(tmp_path, "f(1)", "vendor/a.py")
    assert shown(source, named=[str(tmp_path)]) == []
    assert shown(source, named=[str(tmp_path / "vendor")]) == ["f(1)"]
    assert shown(source, named=[source.path]) == ["f(1)"]
