"""Lists what programs may rely on, a line for each name.

python tests/compatibility/surface.py > tests/compatibility/release-X.txt    # at a release
"""

import dataclasses
import enum
import inspect
import typing
from importlib import import_module

import typer

from autoscalerd.cli.app import build_app
from autoscalerd.config.settings import Settings
from autoscalerd.model.reasons import Code

PUBLIC_MODULES = ("autoscalerd.sdk", "autoscalerd.providers")


def surface():
    """A line that ends in `required` must be in every earlier release that has its owner."""
    lines, seen = set(), set()
    reached = [Code, Settings]
    for module in map(import_module, PUBLIC_MODULES):
        for name in module.__all__:
            lines.add(f"{module.__name__}.{name}")
            value = getattr(module, name)
            if inspect.isfunction(value):
                lines.update(_parameters(name, value))
            reached.append(value)
    while reached:
        value = reached.pop()
        if isinstance(value, list):  # the arguments of a Callable
            reached += value
        elif arguments := typing.get_args(value):
            reached += arguments
        elif _is_ours(value) and value not in seen:
            seen.add(value)
            reached += typing.get_type_hints(value).values()
            if inspect.isclass(value):
                lines.update(_members(value, reached))
    for name, command in typer.main.get_command(build_app()).commands.items():
        lines.add(f"command {name}")
        for parameter in command.params:
            lines.update(f"command {name} {flag}" for flag in parameter.opts)
            if parameter.required:
                lines.add(f"command {name} {parameter.opts[0]} required")
    return lines


def _is_ours(value):
    is_code = inspect.isclass(value) or inspect.isfunction(value)
    return is_code and value.__module__.startswith("autoscalerd")


def _members(cls, reached):
    owner = cls.__name__
    yield owner
    if issubclass(cls, enum.Enum):
        yield from (f"{owner}.{member.name} = {member.value}" for member in cls)
        return
    yield from (f"{owner}.{name}" for name in getattr(cls, "model_fields", ()))
    if dataclasses.is_dataclass(cls):
        yield from (f"{owner}.{field.name}" for field in dataclasses.fields(cls))
        yield from _parameters(owner, cls)
    for name in getattr(cls, "__abstractmethods__", ()):
        yield f"{owner} {name} required"
    for base in filter(_is_ours, cls.__mro__):
        for name, member in vars(base).items():
            if name.startswith(("_", "model_")):
                continue
            yield f"{owner}.{name}"
            function = getattr(member, "fget", getattr(member, "__func__", member))
            if inspect.isfunction(function):
                reached.append(function)
                yield from _parameters(f"{owner}.{name}", function)


def _parameters(owner, function):
    if inspect.iscoroutinefunction(function):
        yield f"{owner} is async"
    yield owner
    for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if name in ("self", "cls"):
            continue
        is_positional = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        yield f"{owner} {name}" + f" at {place}" * is_positional
        if parameter.default is parameter.empty:
            yield f"{owner} {name} required"


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
