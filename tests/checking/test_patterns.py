"""Git is the judge of what a pattern matches."""

import shutil
import subprocess

import pytest
from gradguard.patterns import Patterns

FILES = [
    *("a.py", "b1.py", " a.py", "a b", "a ", "#a", "!a", "a-", "]", "[a]", "a*", "B.py"),
    *("x/a.py", "x/y/a.py", "x/y/z/b1.py", "y/x/a.py", "xy/a", "z/x"),
]
PATTERNS = [
    *("a.py", "/a.py", "x/a.py", "x", "x/", "/x", "x/*", "x/**", "**/y", "x/**/a.py", "**", "*"),
    *("**/**/a.py", "x**", "x/**y", "*/a.py", "?.py", "x?a.py", "*.py  ", " a.py", "a\\ ", "a b"),
    *("\\#a", "#a", "\\!a", "a\\*", "\\[a]", "[ab]*", "[!a]*.py", "[^a-z].py", "[]]", "a[x-]"),
    *("b[[:digit:]].py", "[[:upper:]]*", "x[/]a.py", "/", "**/"),
]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_patterns_match_what_they_match_in_git(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    rules = tmp_path / ".git/rules"
    for pattern in PATTERNS:
        rules.write_text(f"{pattern}\n")
        command = ["git", "ls-files", "-z", "--others", "--ignored", f"--exclude-from={rules}"]
        listed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
        patterns = Patterns(str(tmp_path), [pattern])
        covered = {name for name in FILES if patterns.cover(str(tmp_path / name))}
        assert covered == {*listed.split("\0")} - {""}, pattern


@pytest.mark.parametrize("pattern", ["!", "a\\", "[a", "[[:vowel:]]", "[z-a]"])
def test_a_malformed_pattern_is_named(pattern):
    with pytest.raises(ValueError, match="is no valid pattern"):
        Patterns("", [pattern])
