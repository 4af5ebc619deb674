"""Which top-level statements of a file stand behind which name."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from gradguard.source.files import SourceFile

FunctionDefinition = ast.FunctionDef | ast.AsyncFunctionDef
Definition = FunctionDefinition | ast.ClassDef

_IMPORTS = ast.Import | ast.ImportFrom
_HAS_OWN_SCOPE = Definition | ast.Lambda
_NO_BINDING = ast.Import([])


class Outline:
    """Kept for as long as the parsed file is, so it must not refer to the file."""

    def __init__(self, source: SourceFile) -> None:
        # What binds a name, or changes its value, when the module is imported.
        self.behind: dict[str, list[ast.stmt]] = {}
        self.stars: list[ast.ImportFrom] = []
        self.has_flow = False  # the order of its statements matters
        self.generators: dict[ast.AST, bool] = {}
        self.defaults: dict[ast.AST, dict[str, ast.expr]] = {}
        self.mentions: dict[ast.AST, tuple[set[str], set[str]]] = {}
        self.has_yield = "yield" in source.text
        self._registers_subclasses = "__init_subclass__" in source.text
        self._bindings: dict[str, int] = {}
        statements = [part for statement in source.tree.body for part in self._split(statement)]
        for statement in statements:
            self._add(statement)
        # As a script. A definition whose name has no other binding can wait until it is used.
        self.in_order = [each for each in statements if not self._can_wait(each)]

    def _split(self, statement: ast.stmt) -> Iterator[ast.stmt]:
        if isinstance(statement, ast.Import):
            yield from (ast.Import([alias]) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            if statement.names[0].name == "*":
                self.stars.append(statement)
            else:
                module, level = statement.module, statement.level
                yield from (ast.ImportFrom(module, [alias], level) for alias in statement.names)
        elif isinstance(statement, ast.Try) and _only_defines(statement):
            for inner in statement.body:
                yield from self._split(inner)
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            yield statement

    def _add(self, statement: ast.stmt) -> None:
        bound, changed = _effects(statement)
        for name in bound:
            self._bindings[name] = self._bindings.get(name, 0) + 1
        flows = isinstance(statement, ast.For | ast.While | ast.With | ast.AugAssign)
        self.has_flow = self.has_flow or flows or _is_only_run_as_script(statement)
        if not _is_only_run_as_script(statement):
            # A call on an imported module, such as `torch.manual_seed(0)`, does not define it.
            imported = [n for n in changed if isinstance(self.behind.get(n, [None])[0], _IMPORTS)]
            for name in bound | changed.difference(imported):
                self.behind.setdefault(name, []).append(statement)

    def _can_wait(self, statement: ast.stmt) -> bool:
        if not _is_definition(statement):
            return False
        if self._registers_subclasses and isinstance(statement, ast.ClassDef) and statement.bases:
            return False
        for decorator in getattr(statement, "decorator_list", ()):
            roots = (node.id for node in ast.walk(decorator) if isinstance(node, ast.Name))
            if not isinstance(self.behind.get(next(roots, ""), [_NO_BINDING])[0], _IMPORTS):
                return False  # a decorator of this file may fill a registry
        return all(self._bindings[name] == 1 for name in _effects(statement)[0])


_OUTLINES: WeakKeyDictionary[SourceFile, Outline] = WeakKeyDictionary()


def outline_of(source: SourceFile) -> Outline:
    if source not in _OUTLINES:
        _OUTLINES[source] = Outline(source)
    return _OUTLINES[source]


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def own_nodes(root: ast.AST) -> Iterator[ast.AST]:
    """The nodes under `root`, without the insides of nested functions and classes."""
    pending = list(ast.iter_child_nodes(root))
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _HAS_OWN_SCOPE):
            pending += ast.iter_child_nodes(node)


def _effects(statement: ast.stmt) -> tuple[set[str], set[str]]:
    """The names that a statement binds, and those whose values it may change."""
    if isinstance(statement, Definition):
        return {statement.name}, set()
    if isinstance(statement, _IMPORTS):
        return set(map(bound_name, statement.names)), set()
    if isinstance(statement, ast.Assign):
        nodes = [node for target in statement.targets for node in ast.walk(target)]
    else:
        nodes = (
            [statement.target] if isinstance(statement, ast.AnnAssign) else [*own_nodes(statement)]
        )
    bound, changed, called = set[str](), set[str](), set[str]()
    for node in nodes:
        if isinstance(node, ast.Name):
            (bound if isinstance(node.ctx, ast.Store) else changed).add(node.id)
        elif isinstance(node, Definition):
            bound.add(node.name)
        elif isinstance(node, ast.alias):
            bound.add(bound_name(node))
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            called.add(node.func.id)
    return bound, changed - called


def _is_definition(statement: ast.stmt) -> bool:
    return isinstance(statement, _IMPORTS | Definition)


def _only_defines(statement: ast.Try) -> bool:
    """Its handlers at most put something in the place of what the body would have defined."""
    if not all(map(_is_definition, statement.body)):
        return False
    defined = set().union(*(_effects(each)[0] for each in statement.body))
    fallbacks = [each for handler in statement.handlers for each in handler.body]
    return all(_effects(each)[0] <= defined for each in fallbacks)


def _is_only_run_as_script(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.If) or statement.orelse:
        return False
    name = statement.test.left if isinstance(statement.test, ast.Compare) else None
    return isinstance(name, ast.Name) and name.id == "__name__"
