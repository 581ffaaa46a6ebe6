"""The installed tasks, their admission reports, and the official catalog."""

from starlette.responses import Response

from mlproctor_catalog.official import BLOCKER_MEANINGS, HAZARD_MEANINGS, official_tasks
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.tasks import admissions
from mlproctor_controller.views import catalog
from mlproctor_controller.views.paging import sliced
from mlproctor_gateway.dashboard.routing import READERS, Pages
from mlproctor_gateway.dashboard.visit import Visit

pages = Pages()


@pages.get("/tasks", READERS)
def installed(visit: Visit) -> Response:
    with visit.controller.read() as tx:
        page = catalog.installed(tx, visit.caller, visit.number())
    return visit.show("tasks.html", page=page)


@pages.get("/tasks/{task}", (Role.AUDITOR,))
def one_task(visit: Visit) -> Response:
    """Not for a team: it names the source, and the brief is read on the clock."""
    with visit.controller.read() as tx:
        found = catalog.find(tx, visit.part("task"))
        reports = admissions.history(tx, found.task.id)[::-1]
    return visit.show("task.html", found=found, page=sliced(reports, visit.number(), 1))


@pages.get("/catalog", (Role.AUDITOR,))
def official(visit: Visit) -> Response:
    with visit.controller.read() as tx:
        here = catalog.by_competition(tx)
    page = sliced(official_tasks(), visit.number(), 20)
    return visit.show(
        "catalog.html", page=page, here=here, blockers=BLOCKER_MEANINGS, hazards=HAZARD_MEANINGS
    )
