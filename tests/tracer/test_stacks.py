"""Which files count as the user's."""

import json
import os
import sysconfig

from gradguard.tracer.stacks import _UserFiles


def test_the_standard_library_is_known_though_sysconfig_spells_its_folder_otherwise(monkeypatch):
    """As on Windows with Python 3.10: `Lib` there, and `lib` in `sys.path`."""
    spelt = os.path.dirname(os.__file__).swapcase()
    monkeypatch.setattr(sysconfig, "get_path", lambda name: spelt)
    is_users = _UserFiles()
    assert (is_users[json.__file__], is_users[__file__]) == (False, True)
