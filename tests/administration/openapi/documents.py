"""Builds small OpenAPI documents, and converts them."""

from administration.import_export.openapi.document import Document
from administration.import_export.openapi.importing import OpenApiImporter
from administration.import_export.openapi.operations import convert
from executor.schemas.check import schema_mistakes
from executor.schemas.validator import Validator
from executor.schemas.values import check_json_value
from registry.identity import SYNC
from tests.client import unique

FORM = "application/x-www-form-urlencoded"
TEXT = {"type": "string"}
INTEGER = {"type": "integer"}


def query(name, schema, **more):
    return {"name": name, "in": "query", "schema": schema, **more}


def body(schema, media="application/json", **more):
    return {"required": True, "content": {media: {"schema": schema, **more}}}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def array(items):
    return {"type": "array", "items": items}


def document_of(operation, path="/a", method="post", **fields):
    return {"openapi": "3.1.0", "paths": {path: {method: operation}}, **fields}


def converted(document, url="https://shop.example"):
    """Returns the definition and the notes of the document's only operation."""
    document = Document(document, url)
    [entry] = document.entries()
    return convert(document, entry)


class Converted:
    """The tool of an operation whose one parameter, `value`, has this schema."""

    def __init__(self, schema, **schemas):
        operation = {"requestBody": body(record(value=schema))}
        definition, self.notes = converted(document_of(operation, components={"schemas": schemas}))
        self.description = definition["description"]
        self.parameters = definition["parameters"]
        assert schema_mistakes(self.parameters, "parameters") == []
        self.validator = Validator(self.parameters)

    def accepts(self, value):
        arguments = {"value": value}
        return not self.validator.problems(arguments, check_json_value(arguments))


def published(api, url, document, prefix=None, connection=None):
    """Imports a document, and returns its operations by their identifiers."""
    importer = OpenApiImporter(
        SYNC, document, connection or api.connection("http", url), prefix or unique("t") + "_"
    )
    for operation in importer.candidates:
        importer.save(operation, publish=True)
    return {operation.identifier: operation for operation in importer.candidates}


def sent(api, upstream, document, arguments):
    """Imports the document's only operation, calls it, and returns the request that arrives."""
    [operation] = published(api, upstream.url, document).values()
    assert operation.problem is None
    api.call(operation.name, arguments).expect(200)
    return upstream.requests.pop()
