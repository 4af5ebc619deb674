"""Finds the user's file behind an import, without knowing how the program is started."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import islice

from gradguard import framework_table

# A file with such a name (`utils/torch.py`) is not what `import torch` means.
_NEVER_THE_USERS = sys.stdlib_module_names | {"torch", "numpy", "__main__"}

# These may be vendored beside a script, but `loggers/wandb.py` is only a wrapper.
_LIBRARIES = frozenset(
    {
        *framework_table.PACKAGES,
        *("apex", "deepspeed", "diffusers", "einops", "gym", "gymnasium", "jax", "kornia"),
        *("matplotlib", "mlflow", "pandas", "peft", "scipy", "sklearn", "tensorboard"),
        *("tensorflow", "timm", "torchaudio", "torchvision", "tqdm", "transformers", "wandb"),
        "yaml",
    }
)
_INSTALLED = ("site-packages", "dist-packages")


class Resolver:
    """Remembers what it has seen of the disk; make a new one when files come or go."""

    def __init__(self, roots: Sequence[str], unsaved: Container[str]) -> None:
        self._roots = roots
        self._unsaved = unsaved
        self._bases: dict[str, list[str]] = {}
        self._modules: dict[str, str | None] = {}

    def resolve(
        self,
        module: str,
        importer: str,
        level: int,
        search: Sequence[str],
        is_script: Callable[[str], bool],
    ) -> str | None:
        parts = module.split(".") if module else []
        if not all(part.isidentifier() or part.replace("-", "").isalnum() for part in parts):
            return None
        folder = importer if os.path.isdir(importer) else os.path.dirname(importer)
        if level == 0:
            return self._absolute(parts, importer, folder, search, is_script) if parts else None
        for _ in range(level - 1):
            folder = os.path.dirname(folder)
        if parts:
            return self._module_at(os.path.join(folder, *parts))
        return self._package_file(folder) or folder

    def _absolute(
        self,
        parts: list[str],
        importer: str,
        folder: str,
        search: Sequence[str],
        is_script: Callable[[str], bool],
    ) -> str | None:
        if parts[0] in _NEVER_THE_USERS:
            return None
        added = [os.path.normpath(os.path.join(folder, entry)) for entry in search]
        namespace = None
        sibling = None  # found inside a package, where only a script would look
        bases = [*added, *self._bases_of(folder)]
        if os.path.islink(importer):  # Python runs a linked script from where it really is
            bases += self._bases_of(os.path.dirname(os.path.realpath(importer)))
        for base in bases:
            found = self._module_at(os.path.join(base, *parts))
            if found is None or (_is_installed(found) and not _is_installed(folder)):
                continue
            if found == importer and len(parts) == 1 and base == folder:
                continue  # `import utils` in models/utils.py means another one
            if not found.endswith(".py"):
                namespace = namespace or found  # as in Python, any real module goes first
            elif base in added:
                return found
            elif parts[0] in _LIBRARIES and not self._is_vendored(base, parts[0]):
                continue
            elif self._package_file(base):
                sibling = sibling or found
            else:
                return sibling if sibling and is_script(importer) else found
        return sibling or namespace or self._in_enclosing_package(parts, folder)

    def _is_vendored(self, base: str, name: str) -> bool:
        return not self._package_file(base) and bool(self._package_file(os.path.join(base, name)))

    def _in_enclosing_package(self, parts: list[str], folder: str) -> str | None:
        """The repository's own folder may be the package that its files import."""
        for parent in ancestors(folder):
            if os.path.basename(parent) == parts[0] and parent in self._bases_of(folder):
                return self._module_at(os.path.join(parent, *parts[1:]))
        return None

    def _bases_of(self, folder: str) -> list[str]:
        """The folders that may be on `sys.path` for a file in `folder`, likeliest first."""
        if folder not in self._bases:
            bases = [*project_folders(folder), *self._roots]
            sources = [os.path.join(base, "src") for base in bases]
            self._bases[folder] = list(dict.fromkeys([*bases, *filter(os.path.isdir, sources)]))
        return self._bases[folder]

    def _package_file(self, folder: str) -> str | None:
        return self._module_at(os.path.join(folder, "__init__"))

    def _module_at(self, stem: str) -> str | None:
        if stem not in self._modules:
            self._modules[stem] = self._look_at(stem)
        return self._modules[stem]

    def _look_at(self, stem: str) -> str | None:
        for path in (os.path.join(stem, "__init__.py"), stem + ".py"):
            if path in self._unsaved or os.path.isfile(path):
                return path
        return stem if _holds_python(stem) else None


def ancestors(folder: str) -> Iterator[str]:
    """The folder itself, then each parent."""
    while True:
        yield folder
        folder, child = os.path.dirname(folder), folder
        if folder == child:
            return


def project_folders(folder: str) -> Iterator[str]:
    """The folder and its parents, up to the top of the repository and below the home folder."""
    home = os.path.expanduser("~")
    for parent in ancestors(folder):
        if parent != folder and parent in (home, os.path.dirname(parent)):
            return
        yield parent
        if os.path.basename(parent) in _INSTALLED or os.path.isdir(os.path.join(parent, ".git")):
            return


def _is_installed(path: str) -> bool:
    return "-packages" in path and any(part in _INSTALLED for part in path.split(os.sep))


def _holds_python(folder: str) -> bool:
    """Tells a namespace package from a folder of logs or data, at a bounded cost."""
    folders = [folder]
    for candidate in islice(folders, 50):
        try:
            with os.scandir(candidate) as entries:
                for entry in islice(entries, 1000):
                    if entry.name.endswith(".py"):
                        return True
                    if entry.name.isidentifier() and entry.is_dir():
                        folders.append(entry.path)
        except (OSError, ValueError):
            continue
    return False
