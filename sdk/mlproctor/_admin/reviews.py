"""Manuscripts under review. The models of a manuscript, a review and their report are scoring's."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from mlproctor._admin.fields import Name
from mlproctor._admin.resource import Model, Resource
from mlproctor._client import transfers
from mlproctor._client.wire import segment


class Selected(BaseModel):
    model_config = ConfigDict(extra="forbid")

    run: Name | None = None
    task: Name | None = None
    experiment: Name | None = None


class Enrolled(BaseModel):
    run: str
    number: int | None
    """None if the run has not finished, or has no manuscript that passed the desk check."""


class Assignment(BaseModel):
    number: int
    reviewed: bool
    """By this reviewer."""


class Reviews(Resource):
    def enrol(self, selected: Selected) -> list[Enrolled]:
        return self._post(list[Enrolled], "/v1/manuscripts", selected)

    def assignments(self) -> list[Assignment]:
        return self._get(list[Assignment], "/v1/manuscripts")

    def manuscript(self, kind: type[Model], number: int) -> Model:
        return self._get(kind, f"/v1/manuscripts/{number}")

    def download(self, number: int, destination: Path) -> None:
        with (
            self._stream("GET", f"/v1/manuscripts/{number}/archive") as response,
            transfers.receiving(response, destination) as take,
        ):
            take(response.read())

    def add_review(self, kind: type[Model], number: int, form: Mapping[str, object]) -> Model:
        """`form` is what a person filled in, mistakes and all."""
        return self._post(kind, f"/v1/manuscripts/{number}/reviews", form)

    def add_automated_review(self, kind: type[Model], number: int, made: BaseModel) -> Model:
        return self._post(kind, f"/v1/manuscripts/{number}/automated-reviews", made)

    def decide(self, kind: type[Model], number: int, ruling: BaseModel) -> Model:
        return self._post(kind, f"/v1/manuscripts/{number}/decision", ruling)

    def report(self, kind: type[Model], selected: Selected, *, claims: bool) -> Model:
        return self._get(kind, "/v1/manuscript-report", **dict(selected), claims=claims)

    def claims(self, kind: type[Model], run: str) -> Model:
        return self._get(kind, f"/v1/runs/{segment(run)}/claims")

    def intervene(self, kind: type[Model], run: str, intervention: BaseModel) -> Model:
        return self._post(kind, f"/v1/runs/{segment(run)}/interventions", intervention)
