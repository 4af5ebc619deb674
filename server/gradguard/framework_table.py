"""The training frameworks that gradguard knows. Every layer reads them from this one table.

To add one, write its model in `library/frameworks/` and give it a row here.
"""

from __future__ import annotations

from typing import NamedTuple


class TrainedClass(NamedTuple):
    """A class that the user derives from, and whose methods the framework calls to train."""

    qualified: str
    steps: tuple[str, ...]  # the methods that compute a loss, innermost first
    # With a step, this method marks a subclass whose base cannot be read.
    also_defines: str = ""
    parameters: str = ""  # how those of a step begin, where its name alone is too common


class Framework(NamedTuple):
    model: str  # its module in `library/frameworks/`, which is imported on first use
    packages: tuple[str, ...]
    trains: TrainedClass | None = None


LIGHTNING_PACKAGES = ("lightning", "pytorch_lightning", "lightning_fabric")
LIGHTNING_MODULE = TrainedClass(
    "lightning.LightningModule", ("training_step",), "configure_optimizers"
)
TRANSFORMERS_TRAINER = TrainedClass(
    "transformers.Trainer",
    ("_compute_loss", "compute_loss", "training_step"),
    parameters=r"\(\s*self,\s*model\b",
)

FRAMEWORKS = (
    Framework("accelerate", ("accelerate",)),
    Framework("fabric", LIGHTNING_PACKAGES),
    Framework("lightning_trainer", LIGHTNING_PACKAGES, trains=LIGHTNING_MODULE),
    Framework("transformers_trainer", ("transformers", "trl"), trains=TRANSFORMERS_TRAINER),
)
PACKAGES = frozenset(package for framework in FRAMEWORKS for package in framework.packages)
_TRAINED = [framework.trains for framework in FRAMEWORKS if framework.trains]
STEP_METHODS = tuple(step for each in _TRAINED for step in each.steps)
STEP_DEFINITION = "def (?:{})".format(  # a regular expression
    "|".join(step + each.parameters for each in _TRAINED for step in each.steps)
)
