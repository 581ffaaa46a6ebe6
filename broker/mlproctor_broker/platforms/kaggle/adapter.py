"""Kaggle as the broker's platform. Each method is one short step: the waiting is the broker's."""

import contextlib
import functools
from collections.abc import Iterator

from mlproctor_broker.platform import Notes, Pace, Pending, Rejected, Staged
from mlproctor_broker.platforms.kaggle.connection import Connection
from mlproctor_broker.platforms.kaggle.errors import NO_REASON, KaggleTrouble, Refused
from mlproctor_broker.platforms.kaggle.notebooks import TRIES, Notebook, Order
from mlproctor_broker.platforms.kaggle.packing import PackedFile, packed
from mlproctor_broker.platforms.kaggle.settings import KaggleSettings
from mlproctor_broker.platforms.kaggle.submissions import Submissions, require_score_field
from mlproctor_catalog.format.task import SAMPLE_SUBMISSION, SubmissionKind
from mlproctor_catalog.official import Hazard, official_tasks
from mlproctor_controller.evaluations.deliveries import Delivery
from mlproctor_controller.storage.blobs import Blobs
from mlproctor_scoring.spec import Verdict

_FILE_REJECTED = (
    "the file has the right shape, but it could not be scored; check its values against the brief and the "
    "sample submission"
)
_CODE_REJECTED = (
    "inference.py gave no scorable file on the hidden test set: it failed, ran out of time or memory, or wrote "
    "a malformed file"
)
_TOO_LARGE = (
    "the file is too large to be scored; write fewer digits, and only the sample submission's columns"
)
_SURELY_SMALL_BYTES = 10 * 2**20


class KagglePlatform:
    def __init__(self, settings: KaggleSettings) -> None:
        self._connection = Connection(settings, tries=1)
        self._settings = settings
        first = settings.kaggle_poll_seconds
        self.pace = Pace(first, longest_waiting=12 * first, longest_troubled=120 * first, at_once=4)

    def stage(self, delivery: Delivery, blobs: Blobs, notes: Notes) -> Staged:
        require_score_field(delivery.task.source.score_field)
        submissions = self._submissions(delivery)
        is_code = delivery.task.kind is SubmissionKind.CODE

        @functools.cache
        def require_room() -> None:
            submissions.require_open(code=is_code)
            if not is_code:
                submissions.require_allowance()

        @contextlib.contextmanager
        def packed_file() -> Iterator[PackedFile]:
            # First the check, so that no outage delays the verdict on a bad file; but not again at every try.
            if notes.get("checked"):
                require_room()
            limit = self._settings.kaggle_zip_above_bytes
            with packed(delivery.task, delivery.artifact_sha256, blobs, limit) as made:
                notes.keep(checked=True)
                require_room()
                yield made

        if not is_code:
            with packed_file() as made:
                size = made.file.stat().st_size
                with _blaming_size(delivery, size):
                    return Staged(submissions.upload(made.file, made.name), made.sha256, made.repairs, size)
        order = Order(
            tag=delivery.tag,
            competition=submissions.competition,
            data_names=sorted({file.path.partition("/")[0] for file in delivery.task.data}),
            seed=delivery.seed,
            gpu=delivery.task.budget.gpu_seconds > 0 and not _forbids_gpus(submissions.competition),
            packed_file=packed_file,
            tries=TRIES * (delivery.retries + 1),
        )
        notebook = Notebook(self._connection, order, notes)
        version = notebook.finished_version(delivery.claimed_at.timestamp())
        submissions.require_allowance()
        return Staged(f"{notebook.slug}/{version}", notes.get("sha256"), tuple(notes.get("repairs")))

    def submit(self, delivery: Delivery, staged: Staged) -> str:
        submissions = self._submissions(delivery)
        if delivery.task.kind is not SubmissionKind.CODE:
            with _blaming_size(delivery, staged.size):
                return submissions.create(delivery.tag, staged.handle)
        slug, version = staged.handle.split("/")
        return submissions.create_from_notebook(delivery.tag, slug, int(version))

    def find(self, delivery: Delivery, notes: Notes) -> str | None:
        """The list can lag, so its silence counts only after a while, and only if Kaggle's own count agrees.

        This assumes that Kaggle never hides a submission from both its list and its count for longer than that.
        """
        assert delivery.intent_at is not None
        submissions, tag = self._submissions(delivery), delivery.tag
        left = (
            self._settings.kaggle_doubt_seconds - (delivery.claimed_at - delivery.intent_at).total_seconds()
        )
        if left > 0:
            if found := submissions.find(tag):
                return found
            raise Pending(
                "the call to submit got no clear answer; the broker will look for it in Kaggle's list for "
                f"another {left:.0f} s"
            )
        found, unlisted = submissions.find_or_count_unlisted(tag)
        if found or not unlisted:
            return found
        # The two might never agree. An operator who retries after reading the message below has decided.
        doubt = delivery.intent_at.isoformat()
        if notes.get("disputed") != doubt:
            notes.keep(disputed=doubt, disputed_at_retry=delivery.retries)
        if delivery.retries > notes.get("disputed_at_retry"):
            return None
        raise KaggleTrouble(
            f"Kaggle counts {unlisted} more submissions than it lists as scored, and lists none as "
            f"`mlproctor {tag}`, so it is not sent again. Once the evaluation is blocked, look at the "
            "account's submissions: `proctor runs retry` sends it again if the tag is still not listed"
        )

    def verdict(self, delivery: Delivery, submission_id: str) -> Verdict:
        score_field = require_score_field(delivery.task.source.score_field)
        outcome = self._submissions(delivery).outcome(submission_id, score_field)
        if outcome.raw_score is None:
            ours = _CODE_REJECTED if delivery.task.kind is SubmissionKind.CODE else _FILE_REJECTED
            raise Rejected((ours,), f"Kaggle rejected it: {outcome.reason or NO_REASON}")
        return Verdict(valid=True, raw_score=outcome.raw_score)

    def _submissions(self, delivery: Delivery) -> Submissions:
        return Submissions(self._connection, delivery.task.source.competition or "")


@contextlib.contextmanager
def _blaming_size(delivery: Delivery, size: int) -> Iterator[None]:
    """Kaggle does not tell a competition's size limit, and may give no reason for refusing a file that is over it.

    The file has passed our check, and the account may submit, so size is all that its agent can have got wrong.
    """
    try:
        yield
    except Refused as refusal:
        sample = next(file.size for file in delivery.task.data if file.path == SAMPLE_SUBMISSION)
        is_unexplained = refusal.status == 413 or (refusal.status == 400 and NO_REASON in str(refusal))
        if is_unexplained and delivery.tries >= TRIES and size > max(sample, _SURELY_SMALL_BYTES):
            raise Rejected((_TOO_LARGE,), str(refusal)) from None
        raise


def _forbids_gpus(competition: str) -> bool:
    return any(task.id == competition and Hazard.CPU_ONLY in task.hazards for task in official_tasks())
