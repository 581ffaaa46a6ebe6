"""What a run's owner or an operator can read of it, and do to it, from outside."""

from typing import IO, Literal

from pydantic import BaseModel

from mlproctor._admin.resource import Document, Resource
from mlproctor._client.wire import segment
from mlproctor._errors import ProctorError
from mlproctor.operations import BeginReply, EvaluationState
from mlproctor.results import Result


class Step(BaseModel):
    step: int
    """Its place among the run's distinct artifacts, in the order in which they were first written."""
    artifact_sha256: str
    state: EvaluationState | Literal["unscored"]
    raw_score: str | None = None
    error: str | None = None
    slot: int | None = None
    """If the run submitted it. That verdict is used, and the file is not scored again."""


class Attempts(BaseModel):
    run: str
    best_attempt: str | None
    best_submission: str | None
    steps: list[Step]


class Runs(Resource):
    def all(self, limit: int | None = None, before: str | None = None) -> list[Result]:
        return self._get(list[Result], "/v1/runs", limit=limit, before=before)

    def create_token(self, run: str) -> BeginReply:
        return self._post(BeginReply, f"/v1/runs/{segment(run)}/tokens")

    def cancel(self, run: str) -> Result:
        return self._post(Result, f"/v1/runs/{segment(run)}/cancel")

    def retry(self, run: str) -> Result:
        return self._post(Result, f"/v1/runs/{segment(run)}/retry")

    def release(self, run: str) -> Result:
        return self._post(Result, f"/v1/runs/{segment(run)}/release")

    def attempts(self, run: str) -> Attempts:
        return self._get(Attempts, f"/v1/runs/{segment(run)}/attempts")

    def score_attempts(self, run: str) -> Attempts:
        return self._post(Attempts, f"/v1/runs/{segment(run)}/attempts")

    def atif(self, run: str) -> Document:
        """The run's trajectory in Harbor's format."""
        return self._get(Document, f"/v1/runs/{segment(run)}/trajectory", format="atif")

    def export_trajectory(self, run: str, form: str, file: IO[bytes]) -> None:
        with self._stream("GET", f"/v1/runs/{segment(run)}/trajectory", format=form) as response:
            if "json" not in response.headers.get("content-type", ""):
                raise ProctorError(f"{response.url} did not answer as mlproctor does; check the URL")
            file.writelines(response.iter_bytes())
