"""Creating, listing and revoking tokens."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from mlproctor.operations import NOT_BOOLEAN
from mlproctor_controller.auth import tokens
from mlproctor_controller.schemas.worker import Name
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.http import auth
from mlproctor_gateway.http.auth import TheCaller, TheController

router = auth.router()
ROUTERS = [router]

_CENTURY = 100 * 365 * 86400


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


@router.post("/v1/tokens")
def create_token(request: TokenRequest, controller: TheController, caller: TheCaller) -> NewToken:
    """Create a token. The secret is in this answer and nowhere else."""
    with controller.write() as tx:
        row, secret = tokens.create(tx, caller, request.role, request.name, request.scope, request.expires_in)
        return NewToken(**dict(TokenSummary.model_validate(row)), token=secret)


@router.get("/v1/tokens")
def list_tokens(controller: TheController, run: str | None = None) -> list[TokenSummary]:
    """List tokens without their secrets; with `run`, that run's."""
    with controller.read() as tx:
        return [TokenSummary.model_validate(row) for row in tokens.listing(tx, run)]


@router.delete("/v1/tokens/{token}")
def revoke_token(token: str, controller: TheController, caller: TheCaller) -> TokenSummary:
    """Revoke the token with this id, and the tokens of the runs that it began."""
    with controller.write() as tx:
        return TokenSummary.model_validate(tokens.revoke(tx, caller, token))
