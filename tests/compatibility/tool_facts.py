"""What the tools offer and demand, over MCP and in each model's dialect."""

from mlproctor.tools import json_schemas
from tests.compatibility import shapes


def current():
    return facts(json_schemas())


def facts(schemas):
    for name, schema in schemas.items():
        yield from shapes.of_input((name,), schema)
