"""Schemathesis against a real service's own OpenAPI document, with each role's token and with real ids.

Few generated requests pass every check, so their parts are also put, one at a time, into a request that does.
"""

import collections
import copy
import json
import random
from urllib.parse import quote

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from mlproctor_controller.storage.tables import Role
from tests.endurance.depth import DEPTH, SEED
from tests.endurance.openapi_changes import grafted, realised
from tests.endurance.openapi_examples import examples, resealed
from tests.endurance.openapi_scene import SETTINGS, Scene
from tests.support.service import Service

CASES = 2 * DEPTH
WEIGHTS = {"POST /v1/ops": 10}
GRAFTS = {"POST /v1/tasks": 10, "POST /v1/tasks/{task}/corrections": 6}
PARTS = ("path_parameters", "query", "body")


def document(service):
    """Schemathesis takes very long to compile a Unicode class with a bound on length, so that one is widened."""
    return json.loads(service.http.get("/openapi.json").text.replace(r"\\p{C}", r"\\x00-\\x1f"))


def harm(operation):
    """Reads go first, and what ends things goes last, so that most requests meet things that are alive."""
    endings = (
        "commit",
        "finish",
        "close",
        "abandon",
        "decide",
        "cancel",
        "quota",
        "retirement",
        "withdrawal",
    )
    ranks = [at for at, word in enumerate(endings, 3) if operation.path.endswith(word)]
    return ranks[0] if ranks else 4 if operation.path == "/v1/ops" else int(operation.method != "get")


def generated(operation):
    cases = []
    modes = [GenerationMode.POSITIVE] * 2 + [GenerationMode.NEGATIVE] * bool(
        operation.body or operation.query
    )

    @seed(SEED)
    @settings(
        max_examples=CASES * WEIGHTS.get(operation.label, 1),
        phases=[Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of(operation.as_strategy(generation_mode=mode) for mode in modes))
    def collect(case):
        cases.append(case)

    collect()
    return cases


class Fuzzer:
    def __init__(self, scene, session):
        self.scene, self.session, self.chance = scene, session, random.Random(SEED)
        self.faults, self.refused = [], []
        self.statuses, self.varied = collections.Counter(), collections.Counter()

    def fuzz(self, operation):
        makers, unused = examples(operation.label), {}
        for name, make in makers.items():
            if not (reply := self._send(operation, **self._example(operation, make))).ok:
                self.refused.append(f"{name}: {reply.text}")
        for case in generated(operation):
            self._send_generated(operation, case)
            part = "body" if operation.body else "query"
            donor = getattr(case, part)
            name = f"{operation.label} {donor.get('op') if isinstance(donor, dict) else ''}"
            name = name if name in makers else self.chance.choice(list(makers))
            for _ in range(GRAFTS.get(operation.label, 2) * bool(operation.body or operation.query)):
                # A refusal changes nothing, so its example serves again.
                example = unused.pop(name, None) or self._example(operation, makers[name])
                changed = resealed(grafted(copy.deepcopy(example[part]), donor, self.chance))
                is_granted = self._send(operation, **example | {part: changed}).ok
                self.varied[operation.label] += is_granted
                if not is_granted:
                    unused[name] = example

    def _roles(self, operation):
        return operation.definition.raw.get("x-roles") or list(Role)

    def _example(self, operation, make):
        roles, named = self._roles(operation), make(self.scene)
        path = {
            each.name: named.pop(each.name, None) or self.scene.stable[each.name]
            for each in operation.path_parameters
        }
        token = named.pop("bearer", self.scene.tokens[Role.TEAM if Role.TEAM in roles else roles[-1]])
        return {"token": token, "path": path, "body": named.pop("body", None), "query": named}

    def _send(self, operation, token, path, query, body):
        route = operation.path.format(**{name: quote(str(value)) for name, value in path.items()})
        reply = self.session.request(
            operation.method,
            self.scene.service.url + route,
            params={name: str(value).encode(errors="surrogatepass") for name, value in query.items()},
            data=body if isinstance(body, bytes | None) else json.dumps(body),
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            timeout=120,
        )
        return self._note(operation, reply, (path, query, body))

    def _send_generated(self, operation, case):
        role = self.chance.choice(self._roles(operation) if self.chance.random() < 0.9 else list(Role))
        for part in PARTS:
            setattr(case, part, realised(getattr(case, part), self.scene.ids, self.chance))
        headers = {"Authorization": f"Bearer {self.scene.tokens[role]}"}
        reply = case.call(session=self.session, headers=headers, timeout=120)
        self._note(operation, reply, (role, *(getattr(case, part) for part in PARTS)))

    def _note(self, operation, reply, asked):
        self.statuses[status := reply.status_code] += 1
        if status >= 500 and json.loads(reply.content)["code"] not in ("no_capacity", "platform_unavailable"):
            self.faults.append(f"{status} from {operation.label}: {asked!r:.1000}")
        return reply


@pytest.mark.timeout(600 * DEPTH)
def test_every_operation_is_granted_and_no_request_makes_the_service_fail(tmp_path):
    with Service(tmp_path, begin_without_workers=True, **SETTINGS) as service, requests.Session() as session:
        session.trust_env = False
        schema = schemathesis.openapi.from_dict(document(service))
        schema.config.update(base_url=service.url)
        schema.config.generation.update(with_security_parameters=False)
        fuzzer = Fuzzer(Scene(service), session)
        for operation in sorted((each.ok() for each in schema.get_all_operations()), key=harm):
            fuzzer.fuzz(operation)
        problems = service.operator.post("/v1/audit/check", None)["problems"]
    never = [label for label, granted in fuzzer.varied.items() if not granted]
    print(f"{fuzzer.statuses.total()} requests: {dict(fuzzer.statuses)}")
    print(f"{fuzzer.varied.total()} changed examples were granted, but none of {never}")
    assert fuzzer.faults == []
    assert "Traceback" not in service.log.read_text(), service.log.read_text()
    assert problems == []
    assert fuzzer.refused == [], "each operation needs an example in openapi_examples.py that is granted"
    assert len(never) < len(fuzzer.varied) / 3, "too few changed examples get past the first refusal"
