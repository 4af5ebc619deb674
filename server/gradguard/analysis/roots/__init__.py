"""Chooses the roots of a file, the places where the interpreter starts, and calls them.

prefilter   guesses from the text what is worth running
candidates  picks the functions and classes to run with no caller
calls       builds a class and calls its methods, as the missing caller would
arguments   makes up the arguments of such a call
"""

FunctionPlace = tuple[str, int]  # the file and the line of its `def`
