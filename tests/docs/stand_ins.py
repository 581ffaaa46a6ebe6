"""What a reader has and CI lacks: a Kaggle account, a model's endpoint and an agent's SSH key."""

import contextlib

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.catalog.builders.kaggle.material import LEAF, leaf_files, losses
from tests.support.kaggle import StandIn
from tests.support.kaggle.competitions import Competitions
from tests.support.models import KEY, KEY_VARIABLES, Say, ScriptedModel, call


@contextlib.contextmanager
def accounts():
    """The variables that send every call for Kaggle or a vendor to a stand-in on loopback."""
    with StandIn() as kaggle, ScriptedModel("openai", _hand_in_the_sample) as model:
        listing = Competitions(kaggle).add(LEAF.id, leaf_files(), losses())
        listing.public = listing.private  # as this competition's really are
        endpoints = {"OPENAI_BASE_URL": model.url, "ANTHROPIC_BASE_URL": model.url}
        yield kaggle.environment | endpoints | dict.fromkeys(KEY_VARIABLES.values(), KEY)


def write_public_key(path):
    path.write_bytes(
        Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    )


def _hand_in_the_sample(request):
    if not request.get("tools"):
        return Say("OK")
    if any(message["role"] == "tool" for message in request["messages"]):
        return call("finish")
    return call("shell", command="cp /data/sample_submission.csv submission.csv")
