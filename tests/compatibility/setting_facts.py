"""The environment's variables: what each settings model reads, and those that programs read or are given."""

import re

from pydantic.json_schema import GenerateJsonSchema

from mlproctor import agents
from mlproctor_broker.platforms.kaggle.settings import KaggleSettings
from mlproctor_cli.services.cluster import settings as cluster
from mlproctor_cli.services.embedded.settings import EmbeddedSettings
from mlproctor_controller.settings import Settings as ControllerSettings
from mlproctor_grader.settings import Settings as GraderSettings
from mlproctor_sandbox.backends.kubernetes.settings import PodSettings
from mlproctor_workers.pods.settings import DispatcherSettings
from mlproctor_workers.settings import NodeSettings
from scripts.references.settings import SECTIONS, WORDS
from tests.compatibility import shapes
from tests.support.repository import ROOT


class _AsText(GenerateJsonSchema):
    """Code may give the database's `URL` as a named tuple, but a variable is text."""

    def named_tuple_schema(self, schema):
        return {"type": "string"}


# Each model, under the name that its users know it by.
READERS = {
    "a reference agent": agents.Settings,
    "the rules and stores": ControllerSettings,
    "the queue": cluster.QueueSettings,
    "draining": cluster.Draining,
    "monitoring": cluster.Monitoring,
    "Kaggle": KaggleSettings,
    "proctor serve": EmbeddedSettings,
    "proctor migrate": cluster.MigrationSettings,
    "proctor broker": cluster.BrokerSettings,
    "proctor gateway": cluster.GatewaySettings,
    "proctor grader": GraderSettings,
    "pods": PodSettings,
    "a dispatcher": DispatcherSettings,
    "the grader's secrets": cluster.GraderSecrets,
    "proctor worker": cluster.LinkSettings,
    "a worker's machine": NodeSettings,
}


def current():
    unnamed = {model for models in SECTIONS.values() for model in models} - set(READERS.values())
    assert not unnamed, f"docs/settings.md shows {unnamed}; add them to READERS"
    for reader, model in READERS.items():
        yield from facts(reader, model)
    sources = ROOT.glob("*/mlproctor*/**/*.py")
    unmodelled = WORDS["others"].keys() - agents.Settings.variables().values()
    yield from named(unmodelled, (path.read_text() for path in sources))


def facts(reader, model):
    schema = model.model_json_schema(schema_generator=_AsText)
    prefix = model.model_config.get("env_prefix", "PROCTOR_")
    # An alias is the variable's whole name.
    variables = {key: (prefix * (key in model.model_fields) + key).upper() for key in schema["properties"]}
    schema["properties"] = {variables[key]: field for key, field in schema["properties"].items()}
    schema["required"] = [variables[key] for key in schema.get("required", [])]
    return shapes.of_input((reader,), schema)


def named(documented, sources):
    """A variable with no model counts while the manual lists it and some code has it as a string."""
    used = {name for text in sources for name in re.findall(r"""["'](PROCTOR_\w+)["']""", text)}
    return [(name,) for name in documented if name in used]
