"""Starts the tracer that the extension carries, in the user's Python. debugpy launches this file.

The package is not put on PYTHONPATH, which would replace the terminal's. What to run comes in a
variable, so that `args` can be a string for the user's shell with nothing of ours quoted into it.
"""

import json
import os
import sys

if __name__ == "__main__":
    package = os.path.join(os.path.dirname(os.path.abspath(__file__)), "package")
    sys.path.insert(0, package)
    from gradguard.tracer.launch import main

    sys.path.remove(package)
    sys.exit(main([*json.loads(os.environ.pop("GRADGUARD_ARGUMENTS")), *sys.argv[1:]]))
