"""The grader's routes. Labels come out only under a grant to open them, and only a broker may submit."""

import asyncio
import contextlib
import hmac
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from typing import Annotated

import fastapi
import structlog
from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Query, Request
from fastapi.responses import FileResponse, JSONResponse
from pydantic import BaseModel

from mlproctor_catalog.format import grants
from mlproctor_grader.judges.grade import JudgeFailed
from mlproctor_grader.queue import Gradings, Ungradable
from mlproctor_grader.settings import Settings
from mlproctor_grader.store import NoRoom, Order, Store, Submission, WrongHash, submission_id
from mlproctor_scoring.errors import CheckCrashed, ScoringError
from mlproctor_scoring.spec import Verdict

logger = structlog.get_logger()

Hash = Annotated[str, fastapi.Path(pattern=r"^[0-9a-f]{64}$")]
Identifier = Annotated[str, fastapi.Path(pattern=r"^sub_[0-9a-f]{24}$")]
Authorization = Annotated[str, Header()]


class SubmissionStatus(BaseModel):
    id: str
    verdict: Verdict | None = None


def create_app(settings: Settings) -> FastAPI:
    store = Store(settings.grader_folder)
    gradings = Gradings(store, settings.open_sandbox, settings.grader_judges)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with contextlib.closing(gradings):
            yield

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    key = settings.grant_key.get_secret_value()

    @app.exception_handler(WrongHash)
    def wrong_hash(_: Request, error: WrongHash) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 400)

    @app.exception_handler(NoRoom)
    def no_room(_: Request, error: NoRoom) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 413)

    @app.exception_handler(OSError)
    def storage_failed(_: Request, error: OSError) -> JSONResponse:
        logger.error("storage failed", cause=repr(error))
        return JSONResponse({"detail": f"the grader's storage failed: {error.strerror}"}, 503)

    @app.get("/healthz")
    def health() -> dict[str, bool]:
        return {"ok": True}

    @app.put("/v1/answers/{sha256}")
    async def take_labels(sha256: Hash, http: Request, authorization: Authorization = "") -> dict[str, str]:
        if not grants.allows(key, grants.UPLOAD, sha256, authorization.removeprefix("Bearer ")):
            raise HTTPException(
                401,
                "the permission to upload is for another file, or has expired; run `proctor task add` again",
            )
        await store.receive(http.stream(), sha256, store.answers(sha256))
        return {"acknowledgement": grants.acknowledgement(key, sha256)}

    @app.get("/v1/answers/{sha256}")
    def open_labels(sha256: Hash, authorization: Authorization = "") -> FileResponse:
        if not grants.allows(key, grants.DOWNLOAD, sha256, authorization.removeprefix("Bearer ")):
            raise HTTPException(
                401, "the permission to download is for another file, or has expired; run the export again"
            )
        if not store.answers(sha256).exists():
            raise HTTPException(404, "the grader does not hold these labels; run `proctor task add` again")
        logger.warning("answers opened", answers=sha256)
        return FileResponse(store.answers(sha256), headers={"Cache-Control": "no-store"})

    app.include_router(_broker_routes(store, gradings, settings.grader_token.get_secret_value()))
    return app


def _broker_routes(store: Store, gradings: Gradings, token: str) -> APIRouter:
    async def require_broker(authorization: Authorization = "") -> None:
        if not hmac.compare_digest(authorization.encode(), f"Bearer {token}".encode()):
            raise HTTPException(401, "only the broker may submit")

    router = APIRouter(dependencies=[Depends(require_broker)])
    creating = threading.Lock()

    @router.put("/v1/uploads/{tag}/{sha256}")
    async def take_artifact(tag: str, sha256: Hash, http: Request) -> None:
        await store.receive(http.stream(), sha256, store.upload(tag, sha256), is_artifact=True)

    @router.put("/v1/weight-sets/{sha256}")
    async def take_weights(sha256: Hash, http: Request) -> list[str]:
        """Takes a set's manifest, and answers with the files that are still to be sent."""
        await store.receive(http.stream(), sha256, store.weights.manifest(sha256))
        return await asyncio.to_thread(store.weights.lacking, sha256)

    @router.put("/v1/weight-files/{sha256}")
    async def take_weights_file(sha256: Hash, http: Request) -> None:
        await store.receive(http.stream(), sha256, store.weights.file(sha256), is_artifact=True)

    @router.post("/v1/submissions")
    def submit(order: Order) -> SubmissionStatus:
        identifier = submission_id(order.tag)
        with creating:
            if store.submission(identifier) is None:
                if order.answers_sha256 and not store.answers(order.answers_sha256).exists():
                    raise HTTPException(
                        409, "the grader does not hold this task's labels; run `proctor task add` again"
                    )
                if not store.upload(order.tag, order.artifact_sha256).exists():
                    raise HTTPException(409, "the artifact has not been uploaded")
                store.save(Submission(id=identifier, order=order))
        return SubmissionStatus(id=identifier)

    @router.get("/v1/submissions")
    def find(tag: str) -> list[SubmissionStatus]:
        found = store.submission(submission_id(tag))
        return [SubmissionStatus(id=found.id, verdict=found.verdict)] if found else []

    @router.get("/v1/submissions/{identifier}")
    async def status(
        identifier: Identifier, wait: Annotated[float, Query(ge=0, le=20)] = 0
    ) -> SubmissionStatus:
        found = store.submission(identifier)
        if found is None:
            raise HTTPException(404, "there is no such submission")
        if found.verdict is None:
            work = gradings.of(found)
            if not await _ends_within(work, wait):
                return SubmissionStatus(id=identifier)
            try:
                found = _graded(identifier, work)
            finally:
                gradings.forget(identifier, work)
        return SubmissionStatus(id=identifier, verdict=found.verdict)

    return router


async def _ends_within(work: Future[Submission], seconds: float) -> bool:
    """It holds no thread, so any number of waits for slow judges delay nothing else."""
    ended, loop = asyncio.Event(), asyncio.get_running_loop()

    def tell(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the server has stopped
            loop.call_soon_threadsafe(ended.set)

    if seconds:
        work.add_done_callback(tell)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ended.wait(), seconds)
    return work.done()


def _graded(identifier: str, work: Future[Submission]) -> Submission:
    try:
        return work.result()
    except Ungradable as error:
        logger.error("cannot grade", submission=identifier, cause=str(error))
        raise HTTPException(424, str(error)) from error
    except JudgeFailed as error:
        logger.error("the judge failed", submission=identifier, cause=str(error))
        raise HTTPException(503, "grading failed; the grader's log has the cause") from error
    except (CheckCrashed, ScoringError, OSError) as error:
        # The cause may quote the labels, so it stays in the grader's own log.
        logger.error("could not grade", submission=identifier, exc_info=error)
        raise HTTPException(503, "grading failed; the grader's log has the cause") from error
