"""The environment's variables: what each settings model reads, and those that programs read or are given."""

import re
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema

from mlproctor import agents
from scripts.references.settings import SECTIONS, WORDS
from tests.compatibility import shapes

ROOT = Path(__file__).parents[2]


class _AsText(GenerateJsonSchema):
    """Code may give the database's `URL` as a named tuple, but a variable is text."""

    def named_tuple_schema(self, schema):
        return {"type": "string"}


def current():
    for model in [agents.Settings, *(model for models in SECTIONS.values() for model in models)]:
        yield from facts(model)
    sources = ROOT.glob("*/mlproctor*/**/*.py")
    yield from named(WORDS["others"], (path.read_text() for path in sources))


def facts(model):
    schema = model.model_json_schema(schema_generator=_AsText)
    prefix = model.model_config.get("env_prefix", "PROCTOR_")
    # An alias is the variable's whole name.
    variables = {key: (prefix * (key in model.model_fields) + key).upper() for key in schema["properties"]}
    schema["properties"] = {variables[key]: field for key, field in schema["properties"].items()}
    schema["required"] = [variables[key] for key in schema.get("required", [])]
    return shapes.of_input((f"{model.__module__.partition('.')[0]} {model.__name__}",), schema)


def named(documented, sources):
    """A variable with no model counts while the manual lists it and some code has it as a string."""
    used = {name for text in sources for name in re.findall(r"""["'](PROCTOR_\w+)["']""", text)}
    return [(name,) for name in documented if name in used]
