"""GitHub's own OpenAPI description, as a judge of requests and replies."""

import functools
import json
import operator
import re
from pathlib import Path

from openapi_schema_validator import OAS30Validator

PATH = Path(__file__).parents[2] / ".nox" / "github" / "api.github.com.json"


@functools.cache
def document():
    assert PATH.exists(), "run these tests with: scripts/nox -s workflows"
    return json.loads(PATH.read_bytes())


def resolved(node):
    while "$ref" in node:
        node = functools.reduce(dict.get, node["$ref"].split("/")[1:], document())
    return node


def errors(value, schema):
    validator = OAS30Validator({**schema, "components": document()["components"]})
    return [f"{error.json_path}: {error.message[:200]}" for error in validator.iter_errors(value)]


def filled(schema, given=None):
    """The given value, with every required field that it lacks made up."""
    schema = resolved(schema)
    if "allOf" in schema:
        parts = [filled(part, given) for part in schema["allOf"]]
        return functools.reduce(operator.or_, reversed(parts))
    if given is None and schema.get("nullable"):
        return None
    if alternatives := schema.get("oneOf") or schema.get("anyOf"):
        fitting = (
            a for a in alternatives if ("properties" in resolved(a)) == isinstance(given, dict)
        )
        return filled(next(fitting, alternatives[0]), given)
    if "properties" in schema:
        names = {*schema.get("required", ()), *(given or ())}
        return {
            name: filled(schema["properties"].get(name, {}), (given or {}).get(name))
            for name in names
        }
    if schema.get("type") == "array":
        return [filled(schema["items"], item) for item in given or ()]
    if given is not None:
        return given
    blank = {"string": "x", "integer": 1, "number": 1, "boolean": False}.get(schema.get("type"), {})
    return schema.get("enum", [blank])[0]


class Operation:
    def __init__(self, method, template):
        self.method = method
        self.spec = document()["paths"]["/repos/{owner}/{repo}" + template][method.lower()]
        self.pattern = re.compile(re.sub(r"\{\w+\}", "([^/]+)", template))

    def request_errors(self, query, body):
        parameters = {
            p["name"]: resolved(p["schema"]) for p in map(resolved, self.spec["parameters"])
        }
        for name, text in query.items():
            if name not in parameters:
                yield f"no parameter {name}"
            else:
                schema = parameters[name]
                yield from errors(int(text) if schema.get("type") == "integer" else text, schema)
        if "requestBody" in self.spec:
            schema = resolved(self.spec["requestBody"]["content"]["application/json"]["schema"])
            yield from errors(body, schema)
            yield from (f"no field {name}" for name in body.keys() - schema["properties"].keys())

    def reply_schema(self, status):
        return resolved(self.spec["responses"][str(status)])["content"]["application/json"][
            "schema"
        ]
