"""The operator's view of the service, and the buttons that steer it."""

from starlette.responses import Response

from mlproctor.operations import EvaluationState
from mlproctor_controller.jobs import workers
from mlproctor_controller.lifecycle import finish
from mlproctor_controller.lifecycle.retry import retry_run
from mlproctor_controller.maintenance import usage
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.views import operations, run_list
from mlproctor_controller.views.paging import sliced
from mlproctor_gateway.dashboard.routing import OPERATORS, Pages
from mlproctor_gateway.dashboard.visit import Visit, redirect

pages = Pages()

_LARGEST_RUNS = 50


@pages.get("/operations", OPERATORS)
def overview(visit: Visit) -> Response:
    with visit.controller.read() as tx:
        context = {
            "now": tx.now,
            "pools": operations.pools(tx),
            "workers": sliced(workers.listing(tx), visit.number("workers")),
            "draining": operations.draining(tx),
            "busy_gpus": operations.busy_gpus(tx),
            "platforms": sliced(operations.platforms(tx), visit.number("platforms")),
            "blocked": operations.evaluations(tx, EvaluationState.BLOCKED, visit.number("blocked")),
            "pending": operations.evaluations(tx, EvaluationState.PENDING, visit.number("pending")),
            "live": run_list.listing(tx, visit.caller, run_list.Filter(live=True), visit.number("live")),
            "waiting": run_list.waiting(tx, visit.caller, run_list.Filter(), visit.number("waiting")),
        }
    return visit.show("operations.html", **context)


@pages.get("/operations/storage", OPERATORS, heavy=True)
def storage(visit: Visit) -> Response:
    with visit.controller.read() as tx:
        found = usage.report(tx, visit.caller, None, _LARGEST_RUNS)
    return visit.show("storage.html", usage=found, teams=sliced(found.teams, visit.number()))


@pages.post("/operations/drain", OPERATORS)
def drain(visit: Visit) -> Response:
    return _set_draining(visit, draining=True)


@pages.post("/operations/resume", OPERATORS)
def resume(visit: Visit) -> Response:
    return _set_draining(visit, draining=False)


@pages.post("/runs/{run}/cancel", (Role.TEAM,))
def cancel(visit: Visit) -> Response:
    with visit.controller.write() as tx:
        run = run_lookup.find(tx, visit.caller, visit.part("run"), lock=True)
        finish.cancel(tx, visit.caller, run)
    return _back(visit, run.id)


@pages.post("/runs/{run}/retry", OPERATORS)
def retry(visit: Visit) -> Response:
    with visit.controller.write() as tx:
        run = retry_run(tx, visit.caller, visit.part("run"))
    return _back(visit, run.id)


def _set_draining(visit: Visit, *, draining: bool) -> Response:
    with visit.controller.write() as tx:
        workers.drain(tx, visit.caller, visit.form.get("worker", ""), draining=draining)
    return redirect("/operations#workers")


def _back(visit: Visit, run_id: str) -> Response:
    return redirect("/operations" if visit.form.get("from") == "operations" else f"/runs/{run_id}")
