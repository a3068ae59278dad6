"""Google's discovery documents, from its SDK, as a router and a strict judge of JSON."""

import json
import re
from dataclasses import dataclass
from functools import cache

from googleapiclient.discovery_cache import get_static_doc

from tests.support.fake_vm_cloud import ApiError, require

APIS = ("compute.v1", "tpu.v2", "tpu.v2alpha1", "cloudbilling.v1", "cloudresourcemanager.v1")
_TYPES = {"string": str, "boolean": bool, "integer": int, "number": (int, float), "array": list}


@cache
def document(api):
    return json.loads(get_static_doc(*api.split(".")))


@dataclass
class Method:
    id: str
    api: dict
    spec: dict
    pattern: re.Pattern

    def check_request(self, path, query, body):
        known = self.api["parameters"] | self.spec.get("parameters", {})
        for name, value in query.items():
            require(name in known, 400, "invalid", f"Unknown parameter {name}")
            require(value != "", 400, "invalid", f"Invalid value for parameter {name}")
        for name, value in path.items():
            pattern = known.get(name, {}).get("pattern", ".*")
            require(re.fullmatch(pattern, value), 400, "invalid", f"Invalid {name}: '{value}'")
        if "request" in self.spec:
            fault = next(_faults(self.api, self.spec["request"], body, "resource", True), None)
            require(not fault, 400, "invalid", fault)
        else:
            require(not body, 400, "invalid", "This method takes no body")

    def check_reply(self, reply):
        assert not (faults := list(_faults(self.api, self.spec["response"], reply, self.id))), (
            faults
        )


def methods(wanted):
    """Those of the vendor's methods whose id is `wanted`."""
    found = []
    for api in map(document, APIS):
        resources = [api]
        for resource in resources:
            resources += resource.get("resources", {}).values()
            for spec in resource.get("methods", {}).values():
                if wanted(spec["id"]):
                    path = re.sub(r"{(\w+)}", r"(?P<\1>[^/:]+)", spec["flatPath"])
                    pattern = re.compile(f"{spec['httpMethod']} /{api['servicePath']}{path}")
                    found.append(Method(spec["id"], api, spec, pattern))
    return found


def _faults(api, schema, value, where, is_request=False):
    schema = api["schemas"][schema["$ref"]] if "$ref" in schema else schema
    kind = schema["type"]
    if kind == "any" or (is_request and value is None):
        return
    if is_request and "int64" in schema.get("format", "") and type(value) is int:
        value = str(value)  # a request may give these as numbers, and a reply never does
    if not isinstance(value, _TYPES.get(kind, dict)):
        yield f"Invalid value for field '{where}': expected {kind}"
    elif kind == "array":
        for n, item in enumerate(value):
            yield from _faults(api, schema["items"], item, f"{where}[{n}]", is_request)
    elif kind == "object":
        for key, inner in value.items():
            if field := schema.get("properties", {}).get(key, schema.get("additionalProperties")):
                yield from _faults(api, field, inner, f"{where}.{key}", is_request)
            else:
                yield f"Unknown name '{key}' at '{where}'"
    elif kind == "string":
        pattern = r"-?\d+" if "int64" in schema.get("format", "") else schema.get("pattern", ".*")
        if value not in schema.get("enum", [value]) or not re.fullmatch(pattern, value, re.S):
            yield f"Invalid value for field '{where}': '{value}'"


def masked(api, schema, value, fields):
    """A partial response: `fields` is as in "a,b/c,d(e,f)"."""
    tokens = re.findall(r"\w+|[,/()]", fields)

    def read_path(into, schema):
        name = tokens.pop(0)
        schema = schema.get("items", schema)
        schema = api["schemas"][schema["$ref"]] if "$ref" in schema else schema
        require(name in schema["properties"], 400, "invalidParameter", f"Invalid field {name}")
        inner, below = into.setdefault(name, {}), schema["properties"][name]
        if tokens[:1] == ["/"]:
            tokens.pop(0)
            read_path(inner, below)
        elif tokens[:1] == ["("]:
            while tokens.pop(0) != ")":
                read_path(inner, below)

    def keep(value, mask):
        if isinstance(value, list):
            return [keep(item, mask) for item in value]
        return {k: keep(value[k], m) for k, m in mask.items() if k in value} if mask else value

    mask = {}
    read_path(mask, schema)
    while tokens and tokens.pop(0) == ",":
        read_path(mask, schema)
    return keep(value, mask)


def matcher(expression):
    """A list's filter: comparisons, `:*`, NOT, OR and AND, of which OR binds more tightly."""
    tokens = re.findall(r'"[^"]*"|:\*|[()=]|[\w.-]+|\S', expression)

    def joined(word, read, combine):
        parts = [read()]
        while tokens[:1] == [word]:
            tokens.pop(0)
            parts.append(read())
        return lambda record: combine(part(record) for part in parts)

    def read_all():
        return joined("AND", lambda: joined("OR", read_term, any), all)

    def read_term():
        first = tokens.pop(0)
        if first == "NOT":
            inner = read_term()
            return lambda record: not inner(record)
        if first == "(":
            inner = read_all()
            tokens.pop(0)
            return inner
        operator = tokens.pop(0)
        if operator == ":*":
            return lambda record: _at(record, first) is not None
        require(operator == "=", 400, "invalid", "Invalid list filter expression")
        wanted = tokens.pop(0).strip('"')
        return lambda record: _at(record, first) == wanted

    try:
        test = read_all() if tokens else bool
    except IndexError:
        raise ApiError(400, "invalid", "Invalid list filter expression") from None
    require(not tokens, 400, "invalid", "Invalid list filter expression")
    return test


def _at(record, path):
    for step in path.split("."):
        record = (record or {}).get(step)
    return record
