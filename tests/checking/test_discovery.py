import os
import subprocess

import pytest
from gradguard.checking.discovery import discover
from gradguard.findings import Skipped
from gradguard.settings import Configuration

from tests.source.helpers import write


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(names):
    write(".", dict.fromkeys(names.split(), ""))


def found(*paths):
    return [os.path.relpath(path) for path in discover(paths or ["."], Configuration())]


def test_code_is_found_in_order_and_once():
    make("b/z.py b/c/y.py a/x.ipynb train.py notes.txt stub.pyi")
    assert found(".", "b", "train.py") == ["train.py", "a/x.ipynb", "b/z.py", "b/c/y.py"]


@pytest.mark.parametrize(
    "names",
    [
        "anything/pyvenv.cfg anything/bin/x.py",
        "envs/ml/conda-meta/history envs/ml/lib/x.py",
        "lib/site-packages/x.py",
        "web/node_modules/x.py",
        ".ipynb_checkpoints/x.ipynb .tox/x.py ._x.py",
        "wandb/run-1/files/code/x.py",
        "data/cifar/x.py",
        "build/lib/pkg/__init__.py",
    ],
)
def test_environments_and_data_are_not_entered(names):
    make(f"train.py {names}")
    assert found() == ["train.py"]


@pytest.mark.parametrize(
    "names",
    ["data/__init__.py data/audio/x.py", "datasets/x.py", "data/image/__init__.py", "env/maze.py"],
)
def test_code_with_a_name_like_data_is_checked(names):
    make(names)
    assert found() == names.split()


def test_data_beside_its_loader_is_not_entered():
    make("data/loader.py data/raw/part/x.py")
    assert found() == ["data/loader.py"]


def test_a_data_set_of_any_name_is_left_with_a_word(tmp_path):
    make(" ".join(f"birds/{kind}/{n}.jpg" for kind in range(100) for n in range(20)))
    [skipped] = discover(["."], Configuration())
    assert skipped == Skipped(str(tmp_path / "birds"), skipped.reason)
    assert "data set" in skipped.reason
    assert found("birds") == []


def test_what_is_named_is_checked_whatever_would_hide_it():
    make(".git/HEAD old/a/x.py old/a/gen.py wandb/run/y.py script")
    write(
        ".",
        {
            ".gitignore": "old/\nx.py",
            "old/a/.gitignore": "gen.py",
            "pyproject.toml": "[tool.gradguard]\nexclude = ['old']",
        },
    )
    assert found() == []
    assert found("old/a", "wandb", "script") == ["old/a/x.py", "wandb/run/y.py", "script"]


def test_exclude():
    make("a.py old/b.py deep/old/c.py deep/gen_1.py deep/gen_keep.py top/d.py deep/top/e.py")
    patterns = "['old', 'gen_*.py', '!gen_keep.py', './top']"
    write(".", {"pyproject.toml": f"[tool.gradguard]\nexclude = {patterns}"})
    assert found() == ["a.py", "deep/gen_keep.py", "deep/top/e.py"]


@pytest.mark.parametrize(
    "ignores",
    [
        {".gitignore": "/a.py\nsub/deep/\n"},
        {".gitignore": "a.py\r\n", "sub/.gitignore": "!a.py"},
        {".gitignore": "sub\n!sub/a.py"},
        {".gitignore": "sub/*\n!sub/a.py"},
        {".gitignore": "sub/**\n!sub/a.py"},
        {".gitignore": "sub/**\n!sub/**/\n!sub/**/b.py"},
        {".gitignore": "*\n!*/\n!b.py"},
        {".gitignore": "b.py\n!sub/"},
        {".gitignore": "b.py", "sub/.gitignore": "!deep/"},
        {".gitignore": "!\n[z-a]\nbad\\\nb.py"},
        {".git/info/exclude": "b.py"},
    ],
    ids=str,
)
def test_gitignore_means_what_git_says(ignores):
    subprocess.run(["git", "init", "-q"], check=True)
    make("a.py b.py sub/a.py sub/b.py sub/deep/a.py sub/deep/b.py")
    write(".", ignores)
    command = ["git", "ls-files", "--others", "--exclude-standard", "*.py"]
    expected = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert sorted(found()) == sorted(expected)


def test_the_repositorys_gitignore_holds_in_a_subfolder():
    make(".git/HEAD sub/a.py sub/gen.py")
    write(".", {".gitignore": "gen.py"})
    assert found("sub") == ["sub/a.py"]


def test_links():
    make("project/z.py elsewhere/shared.py")
    os.symlink(".", "project/loop")
    os.symlink("z.py", "project/alias.py")
    os.symlink("../elsewhere/shared.py", "project/shared.py")
    assert found("project") == ["project/z.py", "project/shared.py"]


def test_a_folder_that_cannot_be_read_is_named(monkeypatch, tmp_path):
    make("a.py locked/b.py")
    scandir = os.scandir

    def refusing(path):
        if path.endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert list(discover(["."], Configuration())) == [
        str(tmp_path / "a.py"),
        Skipped(str(tmp_path / "locked"), "cannot be read: Permission denied"),
    ]
