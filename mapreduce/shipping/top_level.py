"""What the top-level statements of the user's modules did outside those modules.

`random.seed(1)` or `os.environ["MODE"] = "fast"` at the top of a file is part of the job. Those
statements do not run again in a task, so their effects are sent. Only the source can tell a seeded
generator from one that is not, and tasks must never share the state of one that is not.
"""

import ast
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from mapreduce.shipping.environment import describes_the_machine

# Parsing is slow, and most files have no statement that could matter.
_WORTH_PARSING = re.compile(rb"^(\w+\.[\w.]+ *(\S?=|\()|\S*(seed|environ)\b)|__file__", re.M)


class TopLevel:
    """The effects of the top-level statements of these modules."""

    def __init__(self, modules: list[ModuleType]) -> None:
        self.variables: dict[str, str] = {}
        self.seeded: list[Any] = []  # The `seed` functions that were called.
        self.assigned: list[tuple[ModuleType, str]] = []  # Attributes of other modules.
        self.from_file: list[tuple[ModuleType, str]] = []  # Globals made from `__file__`.
        self.search_path: list[str] = []
        for module in modules:
            for statement in _statements(module):
                if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
                    self._note_call(module, statement.value)
                elif isinstance(statement, ast.Assign):
                    for target in statement.targets:
                        self._note_assignment(module, target, statement.value)
                elif isinstance(statement, ast.AugAssign | ast.AnnAssign) and statement.value:
                    self._note_assignment(module, statement.target, statement.value)

    def _note_call(self, module: ModuleType, call: ast.Call) -> None:
        name = ast.unparse(call.func).rpartition(".")[2]
        owner = _value(module, call.func.value) if isinstance(call.func, ast.Attribute) else None
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        if name == "seed" and given and not _is_none(module, given[0]):
            self.seeded.append(_value(module, call.func))
        elif owner is os.environ and name == "setdefault" and given:
            self._note_variable(given[0])
        elif owner is sys.path:
            of_python = (sys.prefix, sys.base_prefix)
            self.search_path = [p for p in map(str, sys.path) if p and not p.startswith(of_python)]

    def _note_assignment(self, module: ModuleType, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Subscript) and _value(module, target.value) is os.environ:
            self._note_variable(target.slice)
        elif isinstance(target, ast.Attribute):
            owner = _value(module, target.value)
            if isinstance(owner, ModuleType) and owner is not sys and target.attr in vars(owner):
                self.assigned.append((owner, target.attr))
        elif isinstance(target, ast.Name):
            used = {node.id for node in ast.walk(value) if isinstance(node, ast.Name)}
            if any(name == "__file__" or (module, name) in self.from_file for name in used):
                self.from_file.append((module, target.id))

    def _note_variable(self, key: ast.expr) -> None:
        name = str(key.value) if isinstance(key, ast.Constant) else ""
        if name in os.environ and not describes_the_machine(name):
            self.variables[name] = os.environ[name]


def _statements(module: ModuleType) -> Iterator[ast.stmt]:
    """Those that are in no `if`, loop or function, and so have certainly run."""
    file = vars(module).get("__file__")
    if isinstance(file, str) and Path(file).is_file():
        yield from _parsed(Path(file).read_bytes())


@functools.lru_cache(maxsize=64)
def _parsed(source: bytes) -> list[ast.stmt]:
    try:
        return ast.parse(source).body if _WORTH_PARSING.search(source) else []
    except (SyntaxError, ValueError):  # It has been edited since it was imported, or is compiled.
        return []


def _value(module: ModuleType, expression: ast.expr, unknown: Any = None) -> Any:
    """What a name such as `np.random.seed` stands for, found without running anything."""
    if isinstance(expression, ast.Constant):
        return expression.value
    if isinstance(expression, ast.Name):
        return vars(module).get(expression.id, unknown)
    if isinstance(expression, ast.Attribute):
        return getattr(_value(module, expression.value), "__dict__", {}).get(
            expression.attr, unknown
        )
    return unknown


def _is_none(module: ModuleType, expression: ast.expr) -> bool:
    return _value(module, expression, unknown=True) is None
