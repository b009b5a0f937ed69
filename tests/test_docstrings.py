"""Every public name has a docstring of its own, where an editor's hover finds it: in the source."""

import ast
import functools
import importlib
import inspect
import textwrap
from itertools import pairwise
from pathlib import Path

import pytest

import agentrt

PACKAGE = Path(agentrt.__file__).parent


def dotted(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


PUBLIC_MODULES = sorted(dotted(path) for path in PACKAGE.rglob("*.py") if "\n__all__ = " in path.read_text("utf-8"))


def assigned_name(statement):
    """The name in `name = ...`, `name: type` or `self.name = ...`."""
    match statement:
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
            match target:
                case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="self"), attr=name):
                    return name
    return None


def definitions(body):
    """Each name that these statements define, and whether it has a docstring."""
    for statement, following in pairwise([*body, None]):
        if isinstance(statement, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield statement.name, bool(ast.get_docstring(statement))
        elif name := assigned_name(statement):
            match following:
                case ast.Expr(value=ast.Constant(value=str())):
                    yield name, True
                case _:
                    yield name, False


def documented(pairs):
    """An overloaded function, or a field that is declared and then set, needs its docstring once."""
    found = {}
    for name, has_docstring in pairs:
        found[name] = found.get(name, False) or has_docstring
    return found


def members(source):
    """The methods and fields of the class in `source`, those that `__init__` sets included."""
    (node,) = ast.parse(textwrap.dedent(source)).body
    yield from definitions(node.body)
    for statement in node.body:
        if isinstance(statement, ast.FunctionDef) and statement.name == "__init__":
            stored = [each for each in ast.walk(statement) if isinstance(each, ast.Attribute)]
            fields = {
                each.attr for each in stored if isinstance(each.ctx, ast.Store) and ast.unparse(each.value) == "self"
            }
            yield from ((name, False) for name in fields)
            yield from (pair for pair in definitions(statement.body) if pair[0] in fields)


@functools.cache
def top_level(module):
    return documented(definitions(ast.parse(inspect.getsource(importlib.import_module(module))).body))


def home_of(module, name):
    """The module that defines `name`, found by following imports."""
    if name in top_level(module):
        return module
    for node in ast.walk(ast.parse(inspect.getsource(importlib.import_module(module)))):
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return home_of(node.module, name)
    return getattr(importlib.import_module(module), name).__module__


def undocumented_members(kind):
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("agentrt.")]
    found = documented(pair for base in ours for pair in members(inspect.getsource(base)))
    return [name for name, has_docstring in found.items() if not has_docstring and not name.startswith("_")]


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_every_public_name_has_its_own_docstring(module):
    exported = importlib.import_module(module)
    missing = [] if exported.__doc__ else [module]
    for name in exported.__all__:
        home = home_of(module, name)
        if not top_level(home)[name]:
            missing.append(f"{home}.{name}")
        if inspect.isclass(kind := getattr(exported, name)):
            missing += [f"{home}.{name}.{member}" for member in undocumented_members(kind)]
    assert not missing, "\n".join(missing)


def test_the_check_sees_each_kind_of_member():
    source = '''
    class Sample:
        told: int
        """Documented."""
        field: int

        def __init__(self):
            self.first, self.second = 1, 2
            self.kept = 3
            """Documented."""

        def method(self): ...
    '''
    lacking = {name for name, has_docstring in documented(members(source)).items() if not has_docstring}
    assert lacking == {"field", "first", "second", "method", "__init__"}


@pytest.mark.parametrize("name", ["Agent", "AgentConfig", "RunPolicy", "RunHandle", "Conversation", "Toolset", "tool"])
def test_the_main_names_have_an_example(name):
    assert "```python" in getattr(agentrt, name).__doc__
