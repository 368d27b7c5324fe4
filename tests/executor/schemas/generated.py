"""Seeded random schemas and values, drawn from so few names and scalars that they often fit each other."""

DRAFTS = {
    4: "http://json-schema.org/draft-04/schema#",
    6: "http://json-schema.org/draft-06/schema#",
    7: "http://json-schema.org/draft-07/schema#",
    2019: "https://json-schema.org/draft/2019-09/schema",
    2020: "https://json-schema.org/draft/2020-12/schema",
}
NAMES = ["a", "b", "007", "", "x/~y %"]
SCALARS = [None, True, False, 0, 1, 1.0, 2.5, -3, 10**20, 1e20, "", "a", "7", "A1", "éé", "2030-01-31"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = ["^a", "[0-9]", r"(?=.*[A-Z])(?=.*\d)", r"^(?:(?!b).)*$", r"\ba\b", r"^(?:(?=.*1).)*$"]
DEFINITIONS = ["one", "two"]


def random_value(random, depth=3, width=3):
    shape = random.random()
    if depth == 0 or shape < 0.3:
        return random.choice(SCALARS)
    if shape < 0.6:
        return [random_value(random, depth - 1) for _ in range(random.randint(0, width))]
    return {name: random_value(random, depth - 1) for name in random.sample(NAMES, random.randint(0, 3))}


def random_schema(random):
    draft = random.choice([4, 6, 7, 2019, 2020, 2020, 2020])
    definitions = {name: _subschema(random, draft, 2, may_refer=False) for name in DEFINITIONS}
    root = _subschema(random, draft, 3, may_refer=True)
    if random.random() < 0.3:
        root = {"items": root}
    return {"$schema": DRAFTS[draft], "definitions": definitions, "allOf": [root]}


def _subschema(random, draft, depth, may_refer):
    """A definition refers to another only for a member of its value, so that no reference loops in place."""

    def same():
        return _subschema(random, draft, depth - 1, may_refer)

    def member():
        return _subschema(random, draft, depth - 1, may_refer=True)

    def names():
        return random.sample(NAMES, random.randint(1, 2))

    def tagged():
        tag = random.choice(["a", "7", ""])
        properties = {random.choice(["a", "b"]): random.choice([{"const": tag}, {"enum": [tag]}])}
        return {"properties": properties, "allOf": [same()]}

    def rest():
        return random.choice([False, member()])

    if draft > 4 and random.random() < 0.05:
        return random.random() < 0.5
    count = random.randint(0, 3)
    choices = [
        lambda: {"type": random.choice([random.choice(TYPES), random.sample(TYPES, 3)])},
        lambda: {"enum": [*random.sample(["a", 1, 2.5, None, True], 3), [random_value(random, 1)]]},
        lambda: {"const": random_value(random, 1)},
        lambda: {random.choice(["min", "max"]) + random.choice(["Length", "Items", "Properties"]): count},
        lambda: {random.choice(["minimum", "maximum"]): count},
        lambda: {"minimum": 1, "exclusiveMinimum": True} if draft == 4 else {"exclusiveMaximum": count},
        lambda: {"multipleOf": random.choice([2, 0.5])},
        lambda: {"pattern": random.choice(PATTERNS)},
        lambda: {"format": "date"},
        lambda: {"uniqueItems": True},
        lambda: {"required": names()},
        lambda: {random.choice(["dependencies", "dependentRequired"]): {"a": names()}},
    ]
    if may_refer:
        choices += [lambda: {"$ref": f"#/definitions/{random.choice(DEFINITIONS)}"}] * 3
    if depth > 0:
        positional = "prefixItems" if draft == 2020 else "items"
        choices += [
            lambda: {random.choice(["allOf", "anyOf", "oneOf"]): [same() for _ in range(count + 1)]},
            lambda: {random.choice(["anyOf", "oneOf"]): [tagged() for _ in range(count + 1)]},
            lambda: {"not": same()},
            lambda: {"if": same(), random.choice(["then", "else"]): same()},
            lambda: {random.choice(["dependencies", "dependentSchemas"]): {"b": same()}},
            lambda: {"properties": {name: member() for name in names()}},
            lambda: {"patternProperties": {random.choice(PATTERNS): member()}},
            lambda: {random.choice(["additionalProperties", "unevaluatedProperties"]): rest()},
            lambda: {"propertyNames": member()},
            lambda: {"items": member()},
            lambda: {positional: [member()], random.choice(["additionalItems", "unevaluatedItems"]): rest()},
            lambda: {"contains": member(), random.choice(["minContains", "maxContains", "x"]): count},
        ] * 2
    schema = {}
    for choice in random.sample(choices, random.randint(1, 3)):
        schema |= choice()
    return schema
