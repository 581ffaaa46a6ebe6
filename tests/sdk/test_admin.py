"""The operator's client, against the gateway's own routes."""

import importlib
import inspect
import io
import json
import pkgutil
import typing
from pathlib import Path

import httpx
import pytest
from pydantic import BaseModel, TypeAdapter

from mlproctor import BadArgument, ProctorError, Refused, _admin
from mlproctor._admin import public_log, training
from mlproctor._admin.audit import Search
from mlproctor._admin.client import AdminClient
from mlproctor._admin.experiments import Declaration, OpenedAnswers
from mlproctor._admin.fields import TaskId
from mlproctor._admin.pools import Quota
from mlproctor._admin.resource import Resource, jsonable, unchecked
from mlproctor._admin.tokens import TokenRequest
from mlproctor_catalog.format import task as task_format
from mlproctor_catalog.format.admission_report import LoggedAdmission
from mlproctor_gateway import routes
from mlproctor_scoring.audit import promotion
from mlproctor_scoring.audit.leaderboard import Leaderboard
from tests.support.waiting import until


def modules(package):
    names = (each.name for each in pkgutil.iter_modules(package.__path__))
    return [importlib.import_module(f"{package.__name__}.{name}") for name in names]


modules(_admin)
ROUTES = [route for module in modules(routes) for router in module.ROUTERS for route in router.routes]
CALLS = [
    (resource, name)
    for resource in Resource.__subclasses__()
    for name in vars(resource)
    if not name.startswith("_") and name not in ("send_answers", "fetch_answers")  # which go to the grader
]
SAMPLES = {bool: True, int: 1, str: "x", Path: Path("unused"), typing.IO[bytes]: io.BytesIO()}


def sample(kind):
    """With no optional part left out, so that every parameter is sent."""
    if kind in SAMPLES:
        return SAMPLES[kind]
    if type(None) in typing.get_args(kind):
        return sample(typing.get_args(kind)[0])
    if typing.get_origin(kind) is type:
        return BaseModel
    if is_model(kind):
        return Quota() if kind is BaseModel else kind.model_construct(**dict.fromkeys(kind.model_fields, "x"))
    return []


def is_model(kind):
    return inspect.isclass(kind) and issubclass(kind, BaseModel)


def answered_by(answer):
    admin = AdminClient("http://127.0.0.1:1", "token")
    admin._http = httpx.Client(base_url=admin.url, transport=httpx.MockTransport(answer))
    return admin


def query_names(route):
    fields = route.dependant.query_params
    models = [each.field_info.annotation for each in fields if is_model(each.field_info.annotation)]
    return set(models[0].model_fields if models else (each.name for each in fields))


def model_in(kind):
    """The model that a reply is, or is a list of, with its type's parameters left out."""
    kind = typing.get_args(kind)[0] if typing.get_origin(kind) is list else kind
    return (kind.__pydantic_generic_metadata__["origin"] or kind) if is_model(kind) else None


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize(("resource", "name"), CALLS)
def test_a_call_fits_one_of_the_gateways_routes(resource, name):
    sent = []

    def refuse(request):
        sent.append(request)
        return httpx.Response(409, json={"error": "no", "code": "conflict"})

    owned = (promotion.Rule, promotion.Decision) if resource is training.Training else ()
    call = getattr(resource(answered_by(refuse), *owned), name)
    hints = typing.get_type_hints(call)
    reply = hints.pop("return")
    with pytest.raises(Refused, match="conflict"):
        list(call(**{parameter: sample(kind) for parameter, kind in hints.items()}))

    (request,) = sent
    (route,) = (
        each for each in ROUTES if request.method in each.methods and each.path_regex.match(request.url.path)
    )
    assert set(request.url.params) <= query_names(route)
    if (
        route.body_field
        and isinstance(body := json.loads(request.content), dict)
        and BaseModel not in hints.values()
    ):
        assert set(body) == set(route.body_field.field_info.annotation.model_fields)
    if model := model_in(reply):
        assert issubclass(model_in(route.response_model), model)
        assert typing.get_origin(route.response_model) is typing.get_origin(reply)


def test_a_typed_reply_gives_back_the_json_that_was_sent(service, monkeypatch):
    admin, task = service.operator, service.new_task()
    admin.tokens.create(TokenRequest(role="team", name="typed", expires_in=60))
    admin.pools.set_quota("typed", Quota(live_runs=2))
    experiment = admin.experiments.declare(
        Declaration(system="s", tasks=[task], profile={"a": [1.5, None]})
    ).id
    run = admin.begin(task, experiment=experiment)
    admin.runs.cancel(run.id)
    until(lambda: admin.result(run.id).status)
    admin.experiments.close(experiment)
    sent = []
    monkeypatch.setitem(admin._http.event_hooks, "response", [lambda response: sent.append(response.read())])
    replies = [
        admin.tokens.all(),
        admin.tasks.all(),
        admin.tasks.admissions(LoggedAdmission, task),
        admin.runs.all(1),
        admin.experiments.read(experiment),
        admin.audit.find_results(Search(run=run.id)),
        admin.dashboard.leaderboard(Leaderboard),
    ]
    for reply, body in zip(replies, sent, strict=True):
        assert json.dumps(jsonable(reply)) == json.dumps(json.loads(body))
    monkeypatch.setenv("PROCTOR_URL", service.url)
    assert json.loads(public_log.keys())[-1]["key"] == public_log.key()
    assert public_log.checkpoint().startswith(public_log.key().partition("+")[0])
    assert json.loads(public_log.consistency_proof(1, 2))["proof"]


def test_a_reply_keeps_what_a_newer_service_adds_and_gains_nothing_that_an_older_one_lacks():
    sent = [
        {"team": "red", "quota": {"live_runs": 1, "gpus": 2}, "live_runs": 0, "running_jobs": 0, "new": None}
    ]
    teams = answered_by(lambda _: httpx.Response(200, json=sent)).pools.teams()
    assert teams[0].quota.running_jobs is None
    assert json.dumps(jsonable(teams)) == json.dumps(sent)


@pytest.mark.parametrize(
    ("url", "grader_url", "cause"),
    [
        ("x", "y", "'x' is not a URL for labels"),
        ("x", None, "'x' is not an http or https URL"),
        ("http://grader.invalid/v1/answers/0", "y/", "'y/v1/answers/0' is not an http or https URL"),
    ],
)
def test_a_bad_address_of_labels_is_named(url, grader_url, cause):
    opened = OpenedAnswers(sha256="0" * 64, url=url, grant="grant")
    with pytest.raises(ProctorError, match=cause):
        list(answered_by(None).tasks.fetch_answers(opened, grader_url))


def test_a_models_name_is_one_segment_of_the_route():
    def refuse(request):
        return httpx.Response(404, json={"error": request.url.raw_path.decode(), "code": "not_found"})

    models = answered_by(refuse).models
    for call in (models.read, models.trial):
        with pytest.raises(Refused, match=r"^/v1/models/%2E%2E"):
            call("..")
        with pytest.raises(BadArgument, match="not valid Unicode"):
            call("\udcff")


def test_an_answer_of_another_shape_is_refused():
    with pytest.raises(Refused, match=r"check the URL.*bad_reply"):
        answered_by(lambda _: httpx.Response(200, json=[{"team": "red"}])).pools.teams()


def test_the_service_is_what_checks_a_request(service):
    with pytest.raises(Refused, match=r"role.*bad_request"):
        service.operator.tokens.create(unchecked(TokenRequest, role="king", name="x"))


def test_the_terms_that_the_sdk_cannot_import_agree_with_their_owners():
    assert list(training.Side) == list(promotion.Side)
    assert TypeAdapter(TaskId).json_schema() == TypeAdapter(task_format.TaskId).json_schema()
