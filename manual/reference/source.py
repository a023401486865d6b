"""Finds classes and docstrings in Ekbaar's source."""

import ast
import inspect
from functools import cache
from importlib import import_module
from itertools import pairwise
from pkgutil import walk_packages
from types import ModuleType
from typing import TypeVar

import ekbaar

T = TypeVar("T")

_NOT_THE_PRODUCT = ("ekbaar.__main__", "ekbaar.devkit", "ekbaar.sandbox")


class Undescribed(Exception):
    def __init__(self, what: str) -> None:
        super().__init__(f"The reference has no words for {what}. Describe it in the code.")


def subclasses(base: type[T]) -> list[type[T]]:
    """All that the product defines, in the order of their modules' names."""
    return [
        each
        for module in _modules()
        for each in vars(module).values()
        if inspect.isclass(each) and each.__module__ == module.__name__ and issubclass(each, base)
    ]


def docstring_of(owner: type | ModuleType, name: str) -> str:
    """The string that follows an assignment. Python does not keep it, so it costs the product nothing to load."""
    for each in owner.__mro__ if isinstance(owner, type) else [owner]:
        if found := _attribute_docstrings(each).get(name):
            return found
        if name in vars(each) or name in inspect.get_annotations(each):
            break
    raise Undescribed(f"{owner.__name__}.{name}")


@cache
def _modules() -> list[ModuleType]:
    names = sorted(each.name for each in walk_packages(ekbaar.__path__, "ekbaar."))
    return [import_module(name) for name in names if not name.startswith(_NOT_THE_PRODUCT)]


@cache
def _attribute_docstrings(owner: type | ModuleType) -> dict[str, str]:
    body = ast.parse(inspect.getsource(owner)).body
    if isinstance(owner, type) and isinstance(body[0], ast.ClassDef):
        body = body[0].body
    found = {}
    for statement, following in pairwise(body):
        match statement, following:
            case (
                ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)),
                ast.Expr(ast.Constant(str(text))),
            ):
                found[name] = inspect.cleandoc(text)
    return found
