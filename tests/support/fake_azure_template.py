"""Expands a Resource Manager template, with the functions that Ray's template for VMs calls."""

import ast
import json
import re
import uuid

from tests.support.fake_vm_cloud import require

# Resource Manager ignores the case of keys, and the SDK's models do not.
SPELLINGS = {
    "publicIpAddress": "publicIPAddress",
    "publicIpAllocationMethod": "publicIPAllocationMethod",
}
DIRECTIVES = ("type", "name", "apiVersion", "dependsOn", "copy", "condition")


def expand(deployment, group, location):
    """Yields each resource as (type in lower case, name, body)."""
    template, given = deployment["template"], deployment["parameters"]
    declared = template["parameters"]
    require(given.keys() <= declared.keys(), 400, "InvalidTemplate", "an unknown parameter")
    values = {name: p["defaultValue"] for name, p in declared.items() if "defaultValue" in p}
    values |= {name: parameter["value"] for name, parameter in given.items()}
    require(values.keys() == declared.keys(), 400, "InvalidTemplate", "a parameter is missing")
    variables = {name.lower(): value for name, value in template["variables"].items()}
    functions = {
        "parameters": values.get,
        "variables": lambda name: evaluate(variables[name.lower()], functions),
        "resourceGroup": lambda: {"id": group, "location": location},
        "resourceId": lambda kind, name: f"{group}/providers/{kind.rstrip('/')}/{name}",
        "guid": lambda *parts: str(uuid.uuid5(uuid.NAMESPACE_URL, "-".join(parts))),
        "concat": lambda *parts: "".join(map(str, parts)),
        "createArray": lambda *items: list(items),
        "equals": lambda a, b: a == b,
        "greater": lambda a, b: a > b,
        "mod": lambda a, b: a % b,
        "not_": lambda a: not a,
        "json": json.loads,
        "length": len,
        "string": str,
    }
    for resource in template["resources"]:
        if not evaluate(resource.get("condition", True), functions):
            continue
        for index in range(evaluate(resource["copy"]["count"], functions)):
            functions["copyIndex"] = lambda index=index: index
            body = {key: value for key, value in resource.items() if key not in DIRECTIVES}
            name = evaluate(resource["name"], functions)
            yield resource["type"].lower(), name, evaluate(body, functions)


def evaluate(value, functions):
    if isinstance(value, dict):
        pairs = ((evaluate(k, functions), evaluate(v, functions)) for k, v in value.items())
        return {SPELLINGS.get(key, key): inner for key, inner in pairs if inner not in (None, "")}
    if isinstance(value, list):
        return [evaluate(inner, functions) for inner in value]
    if isinstance(value, str) and value.startswith("["):
        source = re.sub(r"\b(if|not)\(", r"\1_(", value[1:-1])
        return _value_of(ast.parse(source, mode="eval").body, functions)
    return value


def _value_of(node, functions):
    match node:
        case ast.Constant(value):
            return value
        case ast.Attribute(whole, name):
            return _value_of(whole, functions)[name]
        case ast.Subscript(whole, index):
            return _value_of(whole, functions)[_value_of(index, functions)]
        case ast.Call(ast.Name("if_"), [condition, yes, no]):
            return _value_of(yes if _value_of(condition, functions) else no, functions)
        case ast.Call(ast.Name(name), arguments):
            return functions[name](*(_value_of(argument, functions) for argument in arguments))
    raise NotImplementedError(ast.dump(node))
