"""The real grader process, on its own."""

import contextlib

import httpx

from mlproctor_catalog.format import grants
from mlproctor_cli.services.embedded.grader_process import grader_process
from mlproctor_cli.services.http import listen, url_of
from tests.support.files import sha256
from tests.support.rules import GRANT_KEY
from tests.support.tasks import submission

BROKER_TOKEN = "the-broker-token"
ANSWERS = submission().encode()
ANSWERS_SHA256 = sha256(ANSWERS)


@contextlib.contextmanager
def grader(folder):
    """A client with no credentials, for a grader that holds the labels of `write_task`."""
    with (
        listen(0) as listener,
        grader_process(listener, folder, GRANT_KEY, BROKER_TOKEN),
        httpx.Client(base_url=url_of(listener), timeout=60, trust_env=False) as http,
    ):
        hold(http, ANSWERS)
        yield http


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


BROKER = bearer(BROKER_TOKEN)


def hold(http, answers):
    """Gives their hash."""
    name = sha256(answers)
    grant = bearer(grants.grant(GRANT_KEY, name))
    http.put(f"/v1/answers/{name}", content=answers, headers=grant).raise_for_status()
    return name


def table_order(answers_sha256=ANSWERS_SHA256):
    return {
        "answers_sha256": answers_sha256,
        "spec": {"id_column": "id", "target_columns": ["y"], "metric": "rmse"},
    }


def send(http, tag, content, order):
    """Uploads and submits, as the broker does."""
    http.put(f"/v1/uploads/{tag}/{sha256(content)}", content=content, headers=BROKER).raise_for_status()
    return http.post(
        "/v1/submissions", json={"tag": tag, "artifact_sha256": sha256(content), **order}, headers=BROKER
    )


def look(http, identifier, wait=0.1):
    return http.get(f"/v1/submissions/{identifier}", params={"wait": wait}, headers=BROKER)


def outcome(http, identifier):
    """The first response that has a verdict or is a failure."""
    while (response := look(http, identifier, 20)).is_success and not response.json()["verdict"]:
        pass
    return response
