"""One file for each package, named as the package is imported.

`RELEASE` is what tests/contracts checks it against. `CONTRACTS` maps a regular expression for the
last name of a class or function to its contract. The first that matches counts.
"""
