"""What a JSON Schema offers and demands. An input may come to accept more, and a reply to promise more."""

import json
import re

from tests.compatibility.breaking import LISTED

BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "more than",
    "maximum": "at most",
    "exclusiveMaximum": "less than",
    **{f"min{each}": "a length of at least" for each in ("Length", "Items", "Properties")},
    **{f"max{each}": "a length of at most" for each in ("Length", "Items", "Properties")},
}
_UNORDERED = ("format", "multipleOf", "uniqueItems", "propertyNames", "patternProperties")
# Whether one pattern accepts all that another does is worked out only for a count at the end.
_COUNTED = re.compile(r"(.*)\{(\d+),(\d+)\}\$")


def of_input(owner, schema):
    return Shapes(schema.get("$defs", {})).request(owner, schema)


def of_reply(owner, schema):
    return Shapes(schema.get("$defs", {})).reply(owner, schema)


def default(schema):
    """FastAPI leaves a default of null out."""
    return f"defaults to {json.dumps(schema.get('default'), sort_keys=True)}"


class Shapes:
    def __init__(self, named):
        self._named, self._seen = named, set()

    def request(self, owner, schema):
        yield owner
        for choice in _choices(schema):
            if "enum" in (target := self._target(choice)):
                choice = target
            kind = self._kind(choice).replace("integer", "number")
            yield (accepted := (*owner, f"accepts {kind}"))
            # A bound may stand beside a union, as well as inside it.
            yield from ((*accepted, each) for each in _range(schema | choice))
            yield from self._parts(self.request, owner, choice)
            for field, inner in choice.get("properties", {}).items():
                is_required = field in choice.get("required", [])
                yield (*owner, f"requires {field}") if is_required else (*owner, field, default(inner))

    def reply(self, owner, schema):
        yield owner
        for choice in _choices(schema):
            yield *owner, f"may be {self._kind(choice)}"
            yield from ((*owner, f"value {value}") for value in _values(choice))
            yield from self._parts(self.reply, owner, choice)
            yield from ((*owner, f"always has {field}") for field in choice.get("required", []))

    def _target(self, schema):
        return self._named[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else {}

    def _kind(self, schema):
        if "$ref" not in schema:
            return schema.get("type", "anything")
        # Where two classes share a name, the key holds a module's path, which is no part of the interface.
        return self._target(schema).get("title", schema["$ref"].rpartition("/")[2])

    def _parts(self, side, owner, schema):
        if "$ref" in schema and (key := (side.__name__, schema["$ref"])) not in self._seen:
            self._seen.add(key)
            yield from side((f"{side.__name__} {self._kind(schema)}",), self._target(schema))
        for key in ("items", "additionalProperties"):
            if (inner := schema.get(key, False)) is not False:
                yield from side((*owner, "each"), {} if inner is True else inner)
        for at, item in enumerate(schema.get("prefixItems", [])):
            yield from side((*owner, f"item {at}"), item)
        for field, inner in schema.get("properties", {}).items():
            yield from side((*owner, field), inner)


def _choices(schema):
    return schema.get("anyOf") or schema.get("oneOf") or [schema]


def _values(schema):
    return schema.get("enum", [schema["const"]] if "const" in schema else [])


def _range(schema):
    if values := _values(schema):
        yield LISTED
        yield from (f"value {value}" for value in values)
    for keyword, words in BOUNDS.items():
        if (bound := schema.get(keyword)) is not None:
            yield f"requires {words} {int(bound) if bound == int(bound) else bound}"
    if counted := _COUNTED.fullmatch(schema.get("pattern", "")):
        yield f"requires pattern {counted[1]}$ with a last count of at least {counted[2]}"
        yield f"requires pattern {counted[1]}$ with a last count of at most {counted[3]}"
    elif "pattern" in schema:
        yield f"requires pattern {schema['pattern']}"
    yield from (f"requires {key} {schema[key]}" for key in _UNORDERED if key in schema)
    if schema.get("type") == "integer":
        yield "requires a whole number"
    if schema.get("additionalProperties") is False:
        yield "requires known fields alone"
