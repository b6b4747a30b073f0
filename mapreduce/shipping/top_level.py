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
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from mapreduce.shipping.environment import describes_the_machine

# Parsing is slow, and most files have no statement that could matter.
_WORTH_PARSING = re.compile(rb"^(\w+\.[\w.]+ *(\S?=|\()|\S*environ\b)|__file__|seed\(", re.M)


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
        owner = (
            _value(vars(module), call.func.value) if isinstance(call.func, ast.Attribute) else None
        )
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        if name == "seed" and given and _is_fixed(vars(module), given[0]):
            self.seeded.append(_value(vars(module), call.func))
        elif isinstance(function := _value(vars(module), call.func), FunctionType):
            if all(_is_fixed(vars(module), argument) for argument in given):
                self.seeded += _seeded_by(function)
        elif owner is os.environ and name == "setdefault" and given:
            self._note_variable(given[0])
        elif owner is sys.path:
            of_python = (sys.prefix, sys.base_prefix)
            self.search_path = [p for p in map(str, sys.path) if p and not p.startswith(of_python)]

    def _note_assignment(self, module: ModuleType, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Subscript) and _value(vars(module), target.value) is os.environ:
            self._note_variable(target.slice)
        elif isinstance(target, ast.Attribute):
            owner = _value(vars(module), target.value)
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
    """The module's top-level statements. Being in no `if` or function, they have certainly run."""
    file = vars(module).get("__file__")
    if isinstance(file, str) and Path(file).is_file():
        yield from _parsed(Path(file).read_bytes())


@functools.lru_cache(maxsize=64)
def _parsed(source: bytes) -> list[ast.stmt]:
    try:
        return ast.parse(source).body if _WORTH_PARSING.search(source) else []
    except (SyntaxError, ValueError):  # It has been edited since it was imported, or is compiled.
        return []


def _value(names: Mapping[str, Any], expression: ast.expr) -> Any:
    """What a name such as `np.random.seed` stands for, found without running anything."""
    if isinstance(expression, ast.Constant):
        return expression.value
    if isinstance(expression, ast.Name):
        return names.get(expression.id)
    if isinstance(expression, ast.Attribute):
        return getattr(_value(names, expression.value), "__dict__", {}).get(expression.attr)
    return None


def _is_fixed(names: Mapping[str, Any], expression: ast.expr) -> bool:
    """Whether it would be the same seed in every task. `None` and `os.getpid()` would not."""
    if isinstance(expression, ast.BinOp):
        return _is_fixed(names, expression.left) and _is_fixed(names, expression.right)
    return _value(names, expression) is not None


def _seeded_by(function: FunctionType) -> Iterator[Any]:
    """The `seed` functions that a helper such as `set_seed` calls, given fixed arguments."""
    code, home = function.__code__, sys.modules.get(function.__module__)
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    if "seed" not in code.co_names or not home or any(value is None for value in defaults):
        return
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    names = vars(home) | dict.fromkeys(parameters, True)
    for definition in _statements(home):
        if isinstance(definition, ast.FunctionDef) and definition.name == function.__qualname__:
            for statement in definition.body:
                match statement:
                    case ast.Expr(ast.Call(called, [seed])) if _is_fixed(names, seed):
                        yield _value(names, called)
