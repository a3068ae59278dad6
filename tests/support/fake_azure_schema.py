"""Checks JSON against the models of Azure's SDK, which itself lets any key and value through."""

import sys
import typing
from datetime import datetime
from enum import Enum
from functools import cache


class SchemaError(Exception):
    pass


def validate(model, value, *, is_request=False, path=""):
    """A request may hold no read-only field."""

    def check(condition, message):
        if not condition:
            raise SchemaError(f"{path or model.__name__} {message}")

    def descend(inner_model, inner, step):
        validate(inner_model, inner, is_request=is_request, path=f"{path}.{step}")

    origin, arguments = typing.get_origin(model), typing.get_args(model)
    if origin is typing.Union:
        # An enum is declared as "str or the enum". We take the stricter reading.
        choices = [choice for choice in arguments if choice is not type(None)]
        validate(choices[-1], value, is_request=is_request, path=path)
    elif origin is typing.Literal:
        check(value in arguments, f"cannot be {value!r}")
    elif origin is list:
        check(isinstance(value, list), "must be a list")
        for position, inner in enumerate(value):
            descend(arguments[0], inner, position)
    elif origin is dict:
        check(isinstance(value, dict), "must be an object")
        for key, inner in value.items():
            descend(arguments[1], inner, key)
    elif model.__name__ == "VirtualMachineSizeTypes":  # the SDK says that this list is outdated
        check(isinstance(value, str), "must be a str")
    elif issubclass(model, Enum):
        check(str(value).lower() in {c.value.lower() for c in model}, f"cannot be {value!r}")
    elif model is datetime:
        check(datetime.fromisoformat(value).tzinfo, "needs a time zone")
    elif model in (str, int, bool, float):
        kinds = (int, float) if model is float else (model,)
        check(type(value) in kinds, f"must be a {model.__name__}")
    else:
        check(isinstance(value, dict), "must be an object")
        fields = _fields(model)
        for key, inner in value.items():
            check(key in fields, f"has no field {key}")
            kind, is_writable, _ = fields[key]
            check(is_writable or not is_request, f"has {key}, which is read-only")
            descend(kind, inner, key)
        for key, (_, is_writable, is_required) in fields.items():
            check(key in value or not (is_required and is_writable), f"lacks {key}")


@cache
def _fields(model):
    """By name on the wire: its type, whether it can be written, and whether it is required."""
    model({})  # the SDK works out a model's fields on first use
    models = sys.modules[model.__module__.rpartition(".")[0]]
    hints = typing.get_type_hints(model, localns={"_models": models})
    return {
        field._rest_name: (hints[name], field._visibility != ["read"], not field._is_optional)
        for name, field in model._attr_to_rest_field.items()
    }
