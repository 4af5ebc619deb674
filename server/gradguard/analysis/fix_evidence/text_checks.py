"""What the search for a fix reads from names and from the text.

Call each as `text_checks.f(...)`: tests/analysis/test_guesses.py switches each off in turn, and
needs a program that then fails.
"""

from __future__ import annotations

import re

# Names of torch and Python, in calls that have a model. The user's own names decide no safety.

_RANDOM = re.compile(
    r"rand|normal(?!ize)|uniform|sample|dropout|bernoulli|shuffle|multinomial|kaiming|xavier|choice"
    r"|orthogonal|reset_param|seed|gumbel|poisson|exponential|rrelu|^next$|^apply$"
)
_READERS = ("items", "keys", "values", "get", "index", "count", "copy", "scale", "get_scale")


def draws_random_numbers(function: str) -> bool:
    """Two statements that draw get each other's numbers if they change places."""
    return bool(_RANDOM.search(function))


def may_change_its_object(method: str) -> bool:
    """Any method of a list or a dictionary may, but for the usual look-ups."""
    return method not in _READERS


def is_dropout(callee: str) -> bool:
    """In eval mode dropout returns its input, so its result may be shared."""
    return "dropout" in callee.lower()


# Which fix to offer, and in which order. None of these makes a fix safe.

_STORES = re.compile(r"_?(append|add|push|put|store|remember|insert|enqueue|record|memori[sz]e)")
_GRADIENT = re.compile(r"(?<![a-z])(?<!requires_)grad")


def stores_its_argument(function: str) -> bool:
    """`buffer.push(state)` is the place to detach what a replay buffer keeps."""
    return bool(_STORES.match(function))


def draws_entries(function: str) -> bool:
    """A list that is sampled is a replay buffer, and must not be cleared after each update."""
    return function in ("sample", "choice", "choices")


def resets_state(method: str) -> bool:
    """Calling the program's own `reset_state` is likelier to be meant than a detach."""
    return method.startswith("reset")


def uses_gradient(statement: str) -> bool:
    """`w -= lr * grad` is an update, which belongs under `no_grad`."""
    return bool(_GRADIENT.search(statement))


def runs_backward(code: str) -> bool:
    """Such code is the training step: no forward, and nothing that a step can be moved with."""
    return "backward(" in code
