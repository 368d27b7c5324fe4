"""Parameters and fields that a caller knows by another name than the code does."""

import dataclasses
from typing import Annotated

import pydantic
import pytest
from pydantic import AliasChoices, AliasGenerator, AliasPath, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from executor.sdk.results import to_json
from executor.sdk.signatures.convert import convert_arguments
from executor.sdk.signatures.schema import describe

IMPORTS = "from pydantic import AliasChoices, Field\n"
MAIL = f'''{IMPORTS}def mail(sender: Annotated[str, Field(validation_alias=AliasChoices("from", "by"))]):
    """:param sender: Who sends."""
    return sender'''


@pytest.mark.parametrize(
    "parameter",
    [
        'sender: Annotated[str, Field(alias="from")]',
        'sender: str = Field("nobody", alias="from")',
        'sender: Annotated[str, Field(alias="x", validation_alias="from", serialization_alias="y")]',
        """sender: 'Annotated[str, Field(alias="from")]', **rest""",
    ],
)
def test_stored_code_is_called_by_its_alias(api, parameter):
    tool = api.save(f"{IMPORTS}def mail({parameter}): return sender").expect(201)
    assert list(tool["parameters"]["properties"]) == ["from"]
    assert api.call(tool["name"], {"from": "ada"}).result == "ada"


def test_any_one_of_the_names_is_taken(api):
    tool = api.save(MAIL)
    assert tool["parameters"]["properties"] == {"from": {"type": "string", "description": "Who sends."}}
    assert [api.call(tool["name"], {name: name}).result for name in ("by", "sender")] == ["by", "sender"]
    assert api.call(tool["name"]).paths == ["from"]


def test_two_of_the_names_are_refused(api):
    answer = api.run(MAIL, {"from": "ada", "sender": "bob"})
    assert answer.refusal == (422, "invalid_input")
    assert "as from and sender" in answer.error["message"]


@pytest.mark.parametrize("chosen", ["from", "sender"])
def test_a_written_schema_may_choose_any_name(api, chosen):
    schema = {"type": "object", "properties": {chosen: {"maxLength": 3}}, "required": [chosen]}
    name = api.tool(MAIL, parameters=schema)
    assert [api.call(name, {sent: "ada"}).result for sent in ("from", "by", "sender")] == ["ada"] * 3
    assert api.call(name, {"by": "too long"}).paths == [chosen]


def test_a_bound_parameter_cannot_be_set_by_another_name(api):
    name = api.tool(MAIL, bind={"from": "caller"})
    assert "filled in for you" in api.call(name, {"sender": "bob"}).error["message"]


def test_a_secret_is_masked_under_any_name_even_when_refused_early(api):
    code = f'{IMPORTS}def f(pin: Annotated[str, Field(alias="X-Key"), {{"writeOnly": True}}]): return 1'
    name = api.tool(code, rate_limit="1/hour")
    answers = [api.call(name, {"pin": "hunter2"}) for _ in range(2)]
    assert answers[1].refusal == (429, "rate_limited")
    assert [api.record(answer)["arguments"] for answer in answers] == [{"X-Key": "[masked]"}] * 2


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ('a=Field(alias="b"), b=1', "alias b of a is already in use"),
        ('a=Field(alias="c"), b=Field(alias="c")', "alias c of b is already in use"),
        ("a=Field(alias=1)", "must be text"),
    ],
)
def test_an_unusable_alias_is_refused_when_saved(api, parameters, cause):
    assert cause in api.save(f"{IMPORTS}def f({parameters}): pass").error["message"]


@pytest.mark.parametrize("header", ["@dataclass\nclass Trip", "class Trip(TypedDict)"])
def test_a_field_of_a_record(api, header):
    code = f'{IMPORTS}{header}:\n  start: Annotated[int, Field(alias="from")]\ndef f(trips: list[Trip]): return trips'
    assert api.run(code, {"trips": [{"from": 1}]}).result == [{"start": 1}]


def sent_as_the_schema_says(annotation):
    """Return the name that a model's one field has in the schema, and the model made from a value of that name."""

    def function(value: annotation): ...

    [name] = describe(function, eval)["parameters"]["properties"]["value"]["properties"]
    return name, convert_arguments(function, {"value": {name: 7}}, eval)["value"]


FIELDS = [
    (Field(0, alias="from"), "from"),
    (Field(0, validation_alias="from"), "from"),
    (Field(0, serialization_alias="from"), "first_day"),
    (Field(0, validation_alias=AliasChoices(AliasPath("a", 0), "from", "by")), "from"),
    (Field(0, validation_alias=AliasPath("days", 0)), "first_day"),
]


@pytest.mark.parametrize(("field", "shown"), FIELDS)
def test_pydantics_own_field_on_a_parameter(field, shown):
    def function(first_day: int = field): ...

    assert list(describe(function, eval)["parameters"]["properties"]) == [shown]
    assert convert_arguments(function, {shown: 7}, eval) == {"first_day": 7}


@pytest.mark.parametrize(("field", "shown"), FIELDS)
@pytest.mark.parametrize("decorator", [dataclasses.dataclass, pydantic.dataclasses.dataclass, None])
def test_pydantics_own_field_in_a_class(field, shown, decorator):
    class Trip(object if decorator else BaseModel):
        first_day: int = field

    name, trip = sent_as_the_schema_says(decorator(Trip) if decorator else Trip)
    assert name == shown
    assert trip.first_day == 7


@pytest.mark.parametrize(
    ("config", "sent", "returned"),
    [
        (ConfigDict(alias_generator=to_camel), "firstDay", "firstDay"),
        (
            ConfigDict(alias_generator=AliasGenerator(str.upper, serialization_alias=to_camel)),
            "FIRST_DAY",
            "firstDay",
        ),
        (
            ConfigDict(alias_generator=to_camel, validate_by_alias=False, validate_by_name=True),
            "first_day",
            "firstDay",
        ),
    ],
)
def test_generated_aliases(config, sent, returned):
    class Trip(BaseModel):
        model_config = config
        first_day: int = 0

    name, trip = sent_as_the_schema_says(Trip)
    assert name == sent
    assert to_json(trip, 5) == {returned: 7}


def test_a_path_in_a_nested_model():
    class Day(BaseModel):
        number: Annotated[int, Field(validation_alias=AliasPath("days", 0))] = 0

    class Trip(BaseModel):
        day: Day

    def function(trip: Trip): ...

    assert convert_arguments(function, {"trip": {"day": {"number": 7}}}, eval)["trip"].day.number == 7
