"""The snippets of docs/other-editors.md, in a real Neovim."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lsp.programs import BUGGY, FIXED

PAGE = Path(__file__).parents[2] / "docs" / "other-editors.md"

SESSION = """
vim.cmd.edit("train.py")
local function wait(condition) assert(vim.wait(60000, condition, 20)) end
local seen = {}

wait(function() return #vim.diagnostic.get(0) > 0 end)
local found = vim.diagnostic.get(0)[1]
seen.code = found.code
seen.text = vim.api.nvim_buf_get_text(0, found.lnum, found.col, found.end_lnum, found.end_col, {})

vim.api.nvim_win_set_cursor(0, { found.lnum + 1, found.col })
vim.lsp.buf.hover()
wait(function() return vim.b.lsp_floating_preview ~= nil end)
seen.hover = vim.api.nvim_buf_get_lines(vim.fn.winbufnr(vim.b.lsp_floating_preview), 0, -1, true)

vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.isPreferred end })
wait(function() return #vim.diagnostic.get(0) == 0 end)
vim.cmd.write()

vim.cmd(vim.env.CHECK_WORKSPACE)
wait(function() return #vim.diagnostic.get() > 0 end)
seen.elsewhere = vim.fs.basename(vim.api.nvim_buf_get_name(vim.diagnostic.get()[1].bufnr))
vim.fn.writefile({ vim.json.encode(seen) }, "seen.json")
"""


@pytest.mark.skipif(not shutil.which("nvim"), reason="Neovim is not installed")
def test_neovim_shows_a_finding_and_applies_its_fix(write, tmp_path):
    snippets = dict(re.findall(r"```(lua|vim)\n(.*?)```", PAGE.read_text(), re.DOTALL))
    script = write("train.py", BUGGY.replace("y += 1", "größe = '😋'; y += 1"))
    write("other.py", BUGGY)
    write("pyproject.toml", "")
    environment = {
        **os.environ,
        **{f"XDG_{kind}_HOME": str(tmp_path / ".home") for kind in ("CACHE", "DATA", "STATE")},
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "CHECK_WORKSPACE": snippets["vim"].strip(),
    }
    init, session = write("init.lua", snippets["lua"]), write("session.lua", SESSION)
    command = ["nvim", "--headless", "-n", "-i", "NONE", "-u", init, "-l", session]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    seen = json.loads((tmp_path / "seen.json").read_text())
    assert (seen["code"], seen["text"]) == ("inplace-on-saved", ["y += 1"])
    assert "**Why:**" in "\n".join(seen["hover"])
    assert script.read_text() == FIXED.replace("y = y + 1", "größe = '😋'; y = y + 1")
    assert seen["elsewhere"] == "other.py"
