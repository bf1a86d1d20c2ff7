"""Whatever a server writes, a provider gets valid JSON Schema."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from jsonschema_specifications import REGISTRY

from cron_runner.models.property_names import with_legal_names, with_real_names
from cron_runner.models.schema_repair import repair, rewritten
from cron_runner.models.schemas import adapt
from cron_runner.spend.json_values import target_of
from cron_runner.spend.schema import Schema

KEYWORDS = sorted(
    {"additionalItems"}.union(
        *(REGISTRY.contents(uri)["properties"] for uri in REGISTRY if "2020-12" in uri)
    )
)
WORDS = ["", "a", "a b", "a_b", "é", "x" * 70, "(", "array", "object", "int", "#", "#/$defs/a"]
WORDS += ["#/properties/a b", "#/items/0", "#/anyOf/0", "#/definitions/a", "other.json#/a"]
ODD_VALUES = [None, True, False, -1, 0, 1.5, [], {}, [1, 1], ["a", "a"], [{}], {"a": 1}, *WORDS]


def odd_schema(random, depth=3):
    schema = {key: random.choice(ODD_VALUES) for key in random.sample(KEYWORDS, 4)}
    if depth:
        for key in random.sample(["properties", "$defs", "definitions"], 1):
            schema[key] = {
                name: odd_schema(random, depth - 1) for name in random.sample(WORDS[:6], 2)
            }
        schema[random.choice(["items", "anyOf", "allOf"])] = [odd_schema(random, depth - 1)]
    return schema | {"$ref": random.choice(WORDS)}


@settings(max_examples=60)
@given(st.randoms(use_true_random=True), st.sampled_from(["anthropic/claude", "gemini/flash"]))
def test_any_schema_becomes_valid_with_legal_names_and_no_dangling_ref(random, label):
    shown, _ = with_legal_names(repair(odd_schema(random, depth=2))[0])
    assert repair(shown) == (shown, [])
    for schema in shown, adapt(shown, label):
        Draft202012Validator.check_schema(schema)

        def check(node, root=schema):
            assert target_of(node.get("$ref", "#"), root) is not None
            assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", n) for n in node.get("properties", ()))
            return node

        rewritten(schema, check)


def test_every_keyword_is_mended_whatever_it_holds():
    for value in ODD_VALUES:
        rule = dict.fromkeys(KEYWORDS, value)
        Draft202012Validator.check_schema(adapt(rule | {"properties": {"a": rule}}, "openai/gpt"))


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ({"items": [{"type": "number"}, {"type": "string"}]}, [1, "a"], ["a", 1]),
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"maximum": 5, "exclusiveMaximum": False}, 5, 6),
        ({"properties": {"b": {"required": True}}}, {"b": 1}, {}),
        ({"type": ["Int", "None"]}, None, "a"),
        ({"$ref": "#/$defs/gone", "type": "string"}, "a", 1),
        ({"items": [{"type": "number"}, {"$ref": "#/properties/a/items/0"}]}, [1, 2], [1, "a"]),
    ],
)
def test_an_old_form_keeps_its_meaning(rule, good, bad):
    schema = adapt({"properties": {"a": rule}}, "anthropic/claude")
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)
    assert validator.is_valid({"a": good}) and not validator.is_valid({"a": bad})


def test_names_that_look_alike_each_get_their_own_value_back():
    schema = {"properties": {name: {} for name in ["a b", "a/b", "a_b", "", "é", "è", "x" * 70]}}
    shown, real_names = with_legal_names(schema)
    arguments = dict(zip(shown["properties"], schema["properties"], strict=True))
    restored = with_real_names(arguments, real_names, Schema(schema))
    assert restored == {name: name for name in schema["properties"]}


@pytest.mark.parametrize("label", ["gemini/flash", "openrouter/google/gemini-3", "custom/Gemini"])
def test_gemini_is_known_by_any_route(label):
    schema = {"properties": {"a": {"enum": [1, 2]}, "b": {"required": ["gone"]}}}
    wanted = {"a": {"description": "One of: [1, 2]"}, "b": {"required": []}}
    assert adapt(schema, label)["properties"] == wanted
    assert adapt(schema, "openai/gpt")["properties"] == schema["properties"]
