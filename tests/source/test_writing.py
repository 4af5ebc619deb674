import os

import pytest
from gradguard.findings import Span
from gradguard.source.editing import diff, edited
from gradguard.source.files import SourceError
from gradguard.source.workspace import Workspace
from gradguard.source.writing import write

from tests.source.helpers import calls, load, notebook


def replace_call(source, text="g(x)\nh()"):
    write(source, edited(source.content, [(source.span(calls(source)[0]), text)]))


def at(*position):
    return Span("a.py", *position)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"\xc3\xa9 = f(x)  # a \n\x0c\n", b"\xc3\xa9 = g(x)\nh()  # a \n\x0c\n"),
        (b"\xef\xbb\xbfy\r\nf(x)", b"\xef\xbb\xbfy\r\ng(x)\r\nh()"),
        (b"y\nf(x)\rz\r\n", b"y\ng(x)\rh()\rz\r\n"),
        (b"# coding: latin-1\n\xe9 = f(x)\n", b"# coding: latin-1\n\xe9 = g(x)\nh()\n"),
    ],
)
def test_every_other_byte_stays(tmp_path, before, after):
    replace_call(load(tmp_path, before))
    assert (tmp_path / "a.py").read_bytes() == after


@pytest.mark.parametrize(
    "layout",
    [{"indent": 1, "ensure_ascii": False}, {"indent": "\t"}, {"separators": (",", ":")}],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("cell", ["f(x)", "%time y\né = f(x)\n"])
def test_a_notebook_keeps_its_outputs_and_layout(tmp_path, layout, line_end, cell):
    def text(code):
        return notebook(None, 'a = "]}"', code, "b", **layout).replace("\n", line_end)

    replace_call(load(tmp_path, text(cell), "a.ipynb"))
    expected = text(cell.replace("f(x)", "g(x)\nh()"))
    assert (tmp_path / "a.ipynb").read_bytes() == expected.encode()


def test_a_cell_that_is_one_string_stays_one(tmp_path):
    text = '{"cells":[{"source":"%s","n":1.50,"cell_type":"code"}]}'
    replace_call(load(tmp_path, text % "f(x)", "a.ipynb"))
    assert (tmp_path / "a.ipynb").read_text() == text % r"g(x)\nh()"


def test_mode_and_links_stay(tmp_path):
    real, link = tmp_path / "real.py", tmp_path / "link.py"
    real.write_text("f(x)")
    real.chmod(0o751)
    link.symlink_to(real)
    replace_call(Workspace().load(str(link)), "g(x)")
    assert link.is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("g(x)", 0o751)


def test_a_file_that_changed_is_left_alone(tmp_path):
    source = load(tmp_path, "f(x)")
    (tmp_path / "a.py").write_text("f(y)")
    with pytest.raises(SourceError, match="changed since it was read"):
        replace_call(source)
    assert (tmp_path / "a.py").read_text() == "f(y)"


def test_a_read_only_file_is_left_alone(tmp_path):
    source = load(tmp_path, "f(x)")
    (tmp_path / "a.py").chmod(0o444)
    with pytest.raises(SourceError, match="read-only"):
        replace_call(source)


def test_text_that_the_encoding_lacks_is_refused(tmp_path):
    with pytest.raises(SourceError, match="does not fit latin-1"):
        replace_call(load(tmp_path, "# coding: latin-1\nf(x)"), "名()")


def test_a_failed_write_loses_nothing_and_leaves_nothing(tmp_path, monkeypatch):
    def full_disk(handle):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(SourceError, match="No space left"):
        replace_call(load(tmp_path, "f(x)"))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.py", "f(x)")]


def test_several_edits_in_any_order():
    edits = [(at(2, 1, 3, 1), ""), (at(1, 1, 1, 1), "1"), (at(1, 1, 1, 1), "2")]
    assert edited("a\nb\nc", [*edits, (at(3, 2, 3, 2), "!")]) == "12a\nc!"


@pytest.mark.parametrize(
    "spans", [[at(1, 1, 1, 3), at(1, 2, 1, 4)], [at(1, 9, 1, 9)], [at(1, 1, 1, 1, 3)]]
)
def test_impossible_edits_are_refused(spans):
    with pytest.raises(ValueError, match="edit"):
        edited("abc\n", [(span, "") for span in spans])


def test_diffs(tmp_path):
    assert diff("a\nb", "a\nc", "x.py") == (
        b"--- x.py\n+++ x.py\n@@ -1,2 +1,2 @@\n a\n"
        b"-b\n\\ No newline at end of file\n+c\n\\ No newline at end of file\n"
    )
    assert diff(((1, "a"), (3, "b")), ((1, "a"), (3, "c")), "x.ipynb") == (
        b"--- x.ipynb:cell 3\t\n+++ x.ipynb:cell 3\t\n@@ -1 +1 @@\n-b\n+c\n"
    )
