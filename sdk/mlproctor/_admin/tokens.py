"""Tokens, and the roles that they give."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from mlproctor._admin.fields import Name
from mlproctor._admin.resource import Resource
from mlproctor._client.wire import segment
from mlproctor.operations import NOT_BOOLEAN

_CENTURY = 100 * 365 * 86400


class Role(StrEnum):
    OPERATOR = "operator"
    TEAM = "team"
    AUDITOR = "auditor"
    REVIEWER = "reviewer"
    RUN = "run"
    WORKER = "worker"


class TokenRequest(BaseModel):
    # A misspelt `expires_in` or `scope` must not make a stronger token than was meant.
    model_config = ConfigDict(extra="forbid")

    role: Role
    name: Name
    scope: Annotated[list[Name], Field(min_length=1, max_length=10_000)] | None = None
    expires_in: Annotated[float, Field(gt=0, le=_CENTURY), NOT_BOOLEAN] | None = None


class TokenSummary(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    role: Role
    name: str
    scope: list[str] | None
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


class NewToken(TokenSummary):
    token: str


class Tokens(Resource):
    def create(self, request: TokenRequest) -> NewToken:
        return self._post(NewToken, "/v1/tokens", request)

    def all(self, run: str | None = None) -> list[TokenSummary]:
        return self._get(list[TokenSummary], "/v1/tokens", run=run)

    def revoke(self, token: str) -> TokenSummary:
        return self._send(TokenSummary, "DELETE", f"/v1/tokens/{segment(token)}")
