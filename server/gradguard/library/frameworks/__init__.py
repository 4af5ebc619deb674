"""Training frameworks, which run the backward and the step for the user.

    accelerate, fabric    objects whose `backward(loss)` the program calls
    lightning_trainer     the order in which `Trainer.fit` calls a module's methods
    lightning_module      what a `LightningModule` inherits
    transformers_trainer  Hugging Face's `Trainer`, with its overridable methods
    wrappers              what they all put around networks, optimizers and blocks of code

`gradguard.framework_table` lists them. Each is imported when a program first names it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from gradguard.framework_table import FRAMEWORKS, Framework, TrainedClass

if TYPE_CHECKING:
    from gradguard.interpreter.classes import Class
    from gradguard.interpreter.machine import Machine
    from gradguard.interpreter.values import Value


class FrameworkModel(NamedTuple):
    """What a framework's module provides, as its `MODEL`."""

    exports: Mapping[str, Value]  # by their last name: frameworks export from many modules
    # For a row with `trains`: that base class, and what trains an instance that no code fits.
    base: Class | None = None
    fit: Callable[[Machine, Value], None] | None = None


class Driver(NamedTuple):
    """How a framework trains an instance of one of its classes."""

    step: str  # the user's method that it calls for a loss
    fit: Callable[[Machine, Value], None]


def model_of(qualified: str) -> Value | None:
    package, name = qualified.partition(".")[0], qualified.rpartition(".")[2]
    for framework in FRAMEWORKS:
        if package in framework.packages and (value := _load(framework).exports.get(name)):
            return value
    return None


def driver_of(cls: Class) -> Driver | None:
    for framework in FRAMEWORKS:
        trains = framework.trains
        if trains and cls.inherits(trains.qualified) and (step := _own_step(cls, trains)):
            fit = _load(framework).fit
            return Driver(step, fit) if fit else None
    return None


def implied_base(cls: Class) -> Class | None:
    """The framework's class that this one must derive from, though its base cannot be read."""
    for framework in FRAMEWORKS:
        trains = framework.trains
        if trains and _own_step(cls, trains) and cls.lookup(trains.also_defines):
            return _load(framework).base
    return None


def _own_step(cls: Class, trains: TrainedClass) -> str | None:
    written = (name for base in cls.mro if base.node for name in trains.steps if name in base.attrs)
    return next(written, None)


def _load(framework: Framework) -> FrameworkModel:
    model: FrameworkModel = import_module(f"{__name__}.{framework.model}").MODEL
    return model
