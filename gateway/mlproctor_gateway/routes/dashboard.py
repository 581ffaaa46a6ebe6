"""The dashboard's part of the API: a link that signs a browser in, and the leaderboard."""

from typing import Literal

from fastapi import Request, Response

from mlproctor._admin.dashboard import SignInLink
from mlproctor_controller.auth import sessions
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.views import leaderboard
from mlproctor_gateway.dashboard import exports
from mlproctor_gateway.http import auth
from mlproctor_gateway.http.auth import AnyCaller, TheCaller, TheController
from mlproctor_scoring.audit.leaderboard import Leaderboard

people = auth.router(Role.TEAM, Role.AUDITOR, Role.REVIEWER)
public = auth.public_router()
operators = auth.router()
ROUTERS = [people, public, operators]


@people.post("/v1/sign-in-links")
def create_sign_in_link(controller: TheController, caller: TheCaller) -> SignInLink:
    """Make a link that signs one browser in to the dashboard with this token's rights."""
    with controller.write() as tx:
        return SignInLink(path=f"/sign-in/{sessions.link(tx, caller)}", seconds=sessions.LINK_SECONDS)


@public.get("/v1/leaderboard", response_model=Leaderboard)
async def read_leaderboard(
    http: Request, controller: TheController, caller: AnyCaller, format: Literal["json", "csv"] = "json"
) -> Response:
    """Rank the closed experiments that the token may read. With no token, rank those that were released."""
    if caller:
        caller.require(Role.TEAM, Role.AUDITOR)
    write, kind = (exports.csv_of, "text/csv") if format == "csv" else (exports.json_of, "application/json")
    divisions = leaderboard.whole(controller, caller)
    return Response(await http.app.state.checkers.take(caller, lambda: write(divisions)), media_type=kind)


@operators.get("/v1/leaderboard/site", response_class=Response)
def export_site(controller: TheController) -> Response:
    """Download the released experiments, with their receipts and bundles, as a zipped static site."""
    return exports.site(controller)
