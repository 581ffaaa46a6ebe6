"""The leaderboard, and its downloads."""

from starlette.responses import Response

from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.views import leaderboard
from mlproctor_controller.views.paging import SIZE, Page
from mlproctor_gateway.dashboard import exports
from mlproctor_gateway.dashboard.routing import ANYONE, OPERATORS, Pages
from mlproctor_gateway.dashboard.visit import Visit, attachment

pages = Pages()

_DIVISIONS, _TOP = 5, 10


@pages.get("/", ANYONE)
def front(visit: Visit) -> Response:
    page = leaderboard.divisions(visit.controller, visit.reader, visit.number(), _DIVISIONS, _TOP)
    return visit.show("leaderboard.html", page=page, whole=False)


@pages.get("/leaderboard/{division}", ANYONE)
def one_division(visit: Visit) -> Response:
    start = visit.number()
    found = leaderboard.division(visit.controller, visit.reader, visit.part("division"), start, SIZE)
    if found is None:
        raise Refusal(
            Code.NOT_FOUND, "the leaderboard has no such table; a correction may have moved its lines"
        )
    end = (start or 0) + SIZE
    return visit.show(
        "leaderboard.html", page=Page([found], end if end < found.experiments else None), whole=True
    )


@pages.get("/leaderboard.csv", ANYONE, heavy=True)
def as_csv(visit: Visit) -> Response:
    text = exports.csv_of(leaderboard.whole(visit.controller, visit.reader))
    return Response(text, 200, attachment("leaderboard.csv"), "text/csv")


@pages.get("/leaderboard.json", ANYONE, heavy=True)
def as_json(visit: Visit) -> Response:
    text = exports.json_of(leaderboard.whole(visit.controller, visit.reader))
    return Response(text, 200, attachment("leaderboard.json"), "application/json")


@pages.get("/leaderboard.zip", OPERATORS, heavy=True)
def as_site(visit: Visit) -> Response:
    return exports.site(visit.controller)
