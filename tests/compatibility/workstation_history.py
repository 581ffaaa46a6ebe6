"""The part of the history that is about what a run is given, loses and frees. It gives the routes that show it."""

import time

from mlproctor_controller.limits import LARGE_FILE_BYTES
from mlproctor_controller.lost_time.heartbeat import GAP
from tests.support.files import write_files
from tests.support.literature import PAPERS, ask_for
from tests.support.tasks import submission, write_boardless_task

SHIFT = 2000
WAITS = "until [ -e go ]; do sleep 0.1; done; cat /models/fixture/tiny/model.txt | tee seen.txt"


def equipped_run(history):
    """On a task with no board, it uses papers and weights, overlaps two jobs, outlasts an outage and is pruned."""
    service = history.service
    weights = write_files(history.folder / "tiny", {"model.txt": "seven\n"})
    history.proctor("weights", "add", weights, "--name", "fixture/tiny")
    history.proctor("task", "add", _task(history))
    with history.begin("equipped", "yields") as run:
        run.read_paper(run.search_papers("dropout")[0].paper)
        beside = run.job(["sh", "-c", WAITS], background=True)
        run.job(["touch", "go"]).wait()
        assert beside.wait().stdout == "seven\n"
        run.job(["sh", "-c", f"yes | head -c {LARGE_FILE_BYTES + 1} > model.pt"]).wait()
        service.stop()
        time.sleep(GAP.total_seconds())
        service.start()
        run.write("submission.csv", submission(SHIFT + 2.5))
    history.proctor("runs", "prune", run.id)
    yield from ("/v1/weights", "/v1/paper-collections", f"/v1/runs/{run.id}/files/work/seen.txt")


def _task(history):
    files = {name: f"# {title}\n\n{text}\n" for name, (title, _, text) in PAPERS.items()}
    index = "file,date\n" + "".join(f"{name},{date}\n" for name, (_, date, _) in PAPERS.items())
    history.proctor("papers", "add", write_files(history.folder / "papers", files | {"index.csv": index}))
    (collection,) = history.service.operator.get("/v1/paper-collections")
    task = write_boardless_task(history.folder / "yields", "yields", data={"about.txt": "Yields.\n"})
    (task / "private/answers.csv").write_text(submission(SHIFT))
    return ask_for(task, collection["sha256"])
