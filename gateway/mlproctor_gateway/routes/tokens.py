"""Creating, listing and revoking tokens."""

from mlproctor._admin.tokens import NewToken, TokenRequest, TokenSummary
from mlproctor_controller.auth import tokens
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.context import caller_check
from mlproctor_gateway.http import auth
from mlproctor_gateway.http.auth import TheCaller, TheController

router = auth.router()
ROUTERS = [router]


@router.post("/v1/tokens")
def create_token(request: TokenRequest, controller: TheController, caller: TheCaller) -> NewToken:
    """Create a token. Its secret is shown only in this reply."""
    with controller.write() as tx:
        row, secret = tokens.create(tx, caller, request.role, request.name, request.scope, request.expires_in)
        return NewToken(**dict(TokenSummary.model_validate(row)), token=secret)


@router.get("/v1/tokens")
def list_tokens(controller: TheController, run: str | None = None) -> list[TokenSummary]:
    """List tokens without their secrets. With `run`, list that run's tokens."""
    with controller.read() as tx:
        return [TokenSummary.model_validate(row) for row in tokens.listing(tx, run)]


@router.delete("/v1/tokens/{token}")
def revoke_token(token: str, controller: TheController, caller: TheCaller) -> TokenSummary:
    """Revoke the token with this id, and the tokens of the runs that it began."""
    with controller.write() as tx:
        run_lookup.hold_beginnings(tx)  # or a run that is being begun would keep its token
        # A token may revoke itself, so it is checked now. Other revocations wait for the same lock.
        tokens.require_good(caller, tx, tx.now)
        caller_check.set(None)
        return TokenSummary.model_validate(tokens.revoke(tx, caller, token))
