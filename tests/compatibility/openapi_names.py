"""Lists what the OpenAPI document promises: operations, parameters, and the fields of requests and replies."""

import json


def openapi_names(document):
    walker = SchemaWalker(document["components"]["schemas"])
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield from operation_names(f"{method.upper()} {path}", operation, walker)


def operation_names(route, operation, walker):
    yield f"operation {route}: id {operation['operationId']}"
    for parameter in operation.get("parameters", ()):
        subject = f"operation {route} {parameter['in']} {parameter['name']}"
        yield from walker.names(subject, parameter["schema"], "request")
        if not parameter.get("required"):
            yield f"{subject}: may be left out"
    for content in operation.get("requestBody", {}).get("content", {}).values():
        yield from walker.names(f"operation {route} body", content["schema"], "request")
    for status, response in operation["responses"].items():
        yield f"operation {route} {status}"
        for content in response.get("content", {}).values():
            yield from walker.names(f"operation {route} {status}", content["schema"], "reply")


class SchemaWalker:
    """Describes each named schema once as a request and once as a reply, however many routes use it."""

    def __init__(self, components):
        self.components = components
        self.described = set()

    def names(self, subject, schema, direction):
        if not isinstance(schema, dict):
            schema = {}
        yield from value_names(subject, schema)
        if "$ref" in schema:
            component = schema["$ref"].rpartition("/")[2]
            yield f"{subject}: is {component}"
            yield from self.component_names(component, direction)
        for name, field in schema.get("properties", {}).items():
            yield from self.names(f"{subject}.{name}", field, direction)
            # Programs rely on what they may leave out of a request, and on what a reply always has.
            is_required = name in schema.get("required", ())
            if direction == "request" and not is_required:
                yield f"{subject}.{name}: may be left out"
            if direction == "reply" and is_required:
                yield f"{subject}.{name}: always present"
        if "items" in schema:
            yield from self.names(f"{subject}[]", schema["items"], direction)
        if isinstance(schema.get("additionalProperties"), dict):
            yield from self.names(f"{subject}.*", schema["additionalProperties"], direction)
        for alternative in alternatives(schema):
            yield from self.names(subject, alternative, direction)

    def component_names(self, component, direction):
        subject = f"{direction} {component}"
        if subject not in self.described:
            self.described.add(subject)
            yield from self.names(subject, self.components[component], direction)


def alternatives(schema):
    return [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]


def value_names(subject, schema):
    types = schema.get("type", [])
    for name in [types] if isinstance(types, str) else types:
        yield f"{subject}: {name}"
    for value in schema.get("enum", ()):
        yield f"{subject}: may be {json.dumps(value)}"
    if "const" in schema:
        yield f"{subject}: may be {json.dumps(schema['const'])}"
    if "default" in schema:
        yield f"{subject}: default {json.dumps(schema['default'])}"
    if not (schema.keys() & {"type", "enum", "const", "$ref"} or alternatives(schema)):
        yield f"{subject}: any value"
