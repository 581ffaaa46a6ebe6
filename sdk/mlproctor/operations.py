"""The table of agent operations: one request and one reply each.

The HTTP route, its dispatch, the clients and the reference page all derive from `OPERATIONS`.
"""

from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from mlproctor._replies import BeginReply as BeginReply
from mlproctor._replies import Budget as Budget
from mlproctor._replies import Entry as Entry
from mlproctor._replies import EvaluationReply as EvaluationReply
from mlproctor._replies import EvaluationsReply as EvaluationsReply
from mlproctor._replies import FoundPaper as FoundPaper
from mlproctor._replies import Hardware as Hardware
from mlproctor._replies import JobReply as JobReply
from mlproctor._replies import ListReply as ListReply
from mlproctor._replies import Literature as Literature
from mlproctor._replies import PaperReply as PaperReply
from mlproctor._replies import PapersReply as PapersReply
from mlproctor._replies import PingReply as PingReply
from mlproctor._replies import PretrainedModel as PretrainedModel
from mlproctor._replies import ReadReply as ReadReply
from mlproctor._replies import Reply as Reply
from mlproctor._replies import ReportReply as ReportReply
from mlproctor._replies import StatusReply as StatusReply
from mlproctor._replies import SubmissionRules as SubmissionRules
from mlproctor._replies import TaskReply as TaskReply
from mlproctor._replies import UnfinishedJob as UnfinishedJob
from mlproctor._replies import Usage as Usage
from mlproctor._replies import ValidateReply as ValidateReply
from mlproctor._replies import WriteReply as WriteReply
from mlproctor._terms import DEFAULT_SEED as DEFAULT_SEED
from mlproctor._terms import MAX_WAIT_SECONDS as MAX_WAIT_SECONDS
from mlproctor._terms import PROTOCOL as PROTOCOL
from mlproctor._terms import Area as Area
from mlproctor._terms import EntryType as EntryType
from mlproctor._terms import EvaluationState as EvaluationState
from mlproctor._terms import JobState as JobState
from mlproctor._terms import Purpose as Purpose
from mlproctor._terms import RunState as RunState
from mlproctor._terms import StopReason as StopReason


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


NOT_BOOLEAN = BeforeValidator(_not_boolean)
"""Models often quote their numbers, and `"30"` has one meaning. But `true` would pass for 1."""
_NO_NUL = AfterValidator(_without_nul)
_Count = Annotated[int, Field(ge=0), NOT_BOOLEAN]
_Seed = Annotated[int, Field(ge=0, lt=2**32), NOT_BOOLEAN]
_Tokens = Annotated[int, Field(ge=0, le=10**12), NOT_BOOLEAN]
_Dollars = Annotated[float, Field(ge=0, le=10**6), NOT_BOOLEAN]
_Seconds = Annotated[float, Field(gt=0), NOT_BOOLEAN]
_Name = Annotated[str, Field(min_length=1, max_length=200), _NO_NUL]
_Label = Annotated[str, Field(max_length=200), _NO_NUL]
_Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
_Wait = Annotated[
    float,
    Field(ge=0, description="Seconds to wait for a final state; more than 20 is cut to 20."),
    NOT_BOOLEAN,
]
_RequestId = Annotated[
    _Name | None,
    Field(
        description="An id of your choice. If you repeat it, you get the first reply again, so a retry is safe."
    ),
]
_Path = Annotated[str, Field(description="Relative to the area; `/work/x` and `/data/x` are understood too.")]
_Area = Annotated[
    Area | None, Field(description="`data`, `models` or `work`; `work` unless the path says otherwise.")
]

R = TypeVar("R", bound=Reply)


class Request(BaseModel, Generic[R]):
    model_config = ConfigDict(allow_inf_nan=False)

    op: ClassVar[str]
    reply: ClassVar[type[Reply]]

    # What the service's dispatch needs to know. A client needs none of it.
    names_a_run: ClassVar[bool] = False
    """It is open only to the run's own token, its team's and an operator's."""
    long_polls: ClassVar[bool] = False
    """It may wait for a final state."""
    changes_the_run: ClassVar[bool] = False
    is_work: ClassVar[bool] = False
    """Whoever sends it acts as the run's agent."""
    closes_the_run: ClassVar[bool] = False
    folds: ClassVar[bool] = False
    """Where it changes nothing, its repeats are one entry of the trajectory."""
    starts_a_checker: ClassVar[bool] = False
    reads_papers: ClassVar[bool] = False

    def is_an_entry(self) -> bool:
        """Whether it is itself an entry for the trajectory, so that the call needs no other."""
        return False


class RunRequest(Request[R]):
    names_a_run = True
    run: _Name = Field(description="The id that `begin` gave.")


class Ping(Request[PingReply]):
    """Check the connection and the token."""

    op = "ping"
    reply = PingReply
    folds = True


class Begin(Request[BeginReply]):
    """Start a run and its clock. Needs a team's or an operator's token."""

    op = "begin"
    reply = BeginReply
    task: _Name = Field(description="The task's id.")
    model: _Label | None = Field(default=None, description="The model under examination, for the record.")
    effort: _Label | None = Field(default=None, description="The model's reasoning effort, for the record.")
    seed: _Seed = Field(default=DEFAULT_SEED, description="The run's seed, which jobs see as `PROCTOR_SEED`.")
    experiment: _Name | None = Field(
        default=None, description="The declared experiment that the run belongs to."
    )
    purpose: Purpose = Field(
        default=Purpose.EXAMINATION,
        description="`reward` or `promotion` for a training run. Only offline tasks allow these.",
    )
    suite: _Name | None = Field(
        default=None, description="The training suite whose split the run must follow."
    )
    agent_id: _Name | None = Field(default=None, description="The agent's name, for the record.")
    agent_sha256: _Sha256 | None = Field(
        default=None,
        description="A hash of the agent's command and options. Every run of an experiment must give the same one.",
    )
    agent_files_sha256: _Sha256 | None = Field(
        default=None, description="A hash of the agent's files, for the record."
    )
    request_id: _RequestId = None


class GetTask(RunRequest[TaskReply]):
    """Read the brief, the metric, the submission format and the budget."""

    op = "task"
    reply = TaskReply


class Status(RunRequest[StatusReply]):
    """Read the run's state, its unfinished jobs, and what is left of its time and submissions."""

    op = "status"
    reply = StatusReply
    long_polls = folds = True
    wait: _Wait = 0


class List(RunRequest[ListReply]):
    """List a folder, by name. If `more` is true, ask again with `after`."""

    op = "list"
    reply = ListReply
    area: _Area = None
    path: _Path = ""
    after: Annotated[str, _NO_NUL] = Field(default="", description="List only the names after this one.")


class Read(RunRequest[ReadReply]):
    """Read part of a file. `size` is the whole file's."""

    op = "read"
    reply = ReadReply
    area: _Area = None
    path: _Path
    offset: _Count = Field(default=0, description="The first byte to read.")
    limit: _Count = Field(default=2**20, description="The most bytes to read; more than 16 MiB is cut.")


class Write(RunRequest[WriteReply]):
    """Create or replace a file in `/work`, with the folders above it."""

    op = "write"
    reply = WriteReply
    changes_the_run = is_work = True
    area: Area | None = Field(default=None, description="Only `work` can be written.")
    path: _Path
    base64: str = Field(description="The file's whole content.")
    if_sha256: str | None = Field(
        default=None,
        pattern=r"^[0-9a-f]{64}$",
        description="Refuse with `conflict` unless the file now has this hash, or this content already.",
    )


class StartJob(RunRequest[JobReply]):
    """Queue a command, to run in `/work`. A run's jobs go one at a time, in order, except those in the background."""

    op = "job"
    reply = JobReply
    long_polls = changes_the_run = is_work = True
    argv: list[Annotated[str, _NO_NUL]] = Field(
        min_length=1,
        fail_fast=True,
        description='The program and its arguments; for a shell line, `["sh", "-c", LINE]`.',
    )
    seconds: _Seconds | None = Field(
        default=None, description="The job's time limit. It is shortened to the time that the run has left."
    )
    gpu: bool = Field(default=False, description="Hold a GPU, and spend GPU time, while it runs.")
    gpu_memory_mib: _Count = Field(
        default=0, le=2**31, description="The least memory that the GPU must have."
    )
    background: bool = Field(
        default=False,
        description="Start at once beside the run's other jobs, without delaying any. Its files can be read "
        "while it runs.",
    )
    request_id: _RequestId = None
    wait: _Wait = 0


class JobStatus(RunRequest[JobReply]):
    """Read a job's state and its output so far."""

    op = "job-status"
    reply = JobReply
    long_polls = folds = True
    job: _Name = Field(description="The id that `job` gave.")
    wait: _Wait = 0


class Cancel(RunRequest[JobReply]):
    """Stop a job. What it had written is kept."""

    op = "cancel"
    reply = JobReply
    long_polls = changes_the_run = True
    job: _Name = Field(description="The id that `job` gave.")
    wait: _Wait = 0


class Validate(RunRequest[ValidateReply]):
    """Check a file's format. It is free and never sees labels."""

    op = "validate"
    reply = ValidateReply
    starts_a_checker = True
    path: str | None = Field(default=None, description="A file in `/work`; the task's artifact by default.")


class Evaluate(RunRequest[EvaluationReply]):
    """Freeze the artifact and have it scored. It uses a slot unless these bytes were evaluated before."""

    op = "evaluate"
    reply = EvaluationReply
    long_polls = changes_the_run = is_work = True
    request_id: _RequestId = None
    wait: _Wait = 0


class EvaluationStatus(RunRequest[EvaluationsReply]):
    """Read the run's evaluations, oldest first."""

    op = "evaluation-status"
    reply = EvaluationsReply
    long_polls = folds = True
    evaluation: _Name | None = Field(default=None, description="Wait for this one only, not for all.")
    wait: _Wait = 0


class SearchPapers(RunRequest[PapersReply]):
    """Search the full text of the task's research papers, and list the best matches first."""

    op = "search-papers"
    reply = PapersReply
    reads_papers = True
    query: str = Field(
        min_length=1, max_length=1000, description="Plain words, with no operators; the first 32 count."
    )
    limit: Annotated[int, NOT_BOOLEAN] = Field(
        default=10, ge=1, description="The most papers to list; more than 20 is cut."
    )


class ReadPaper(RunRequest[PaperReply]):
    """Read part of a paper's text."""

    op = "read-paper"
    reply = PaperReply
    reads_papers = True
    paper: _Name = Field(description="The id that a search gave.")
    offset: _Count = Field(default=0, description="The first character to read.")
    limit: _Count = Field(default=16_000, description="The most characters to read; more than 16,000 is cut.")


class Report(RunRequest[ReportReply]):
    """Add one model call to the trajectory, marked as self-reported. With no field, only read the totals."""

    op = "report"
    reply = ReportReply
    folds = True
    reasoning: str | None = Field(default=None, description="What the model thought; a long text is cut.")
    message: str | None = Field(default=None, description="What the model said; a long text is cut.")
    model: _Label | None = Field(default=None, description="The model that was called.")
    prompt_tokens: _Tokens | None = Field(
        default=None, description="This call's input tokens, including cached ones."
    )
    completion_tokens: _Tokens | None = Field(default=None, description="This call's output tokens.")
    cached_tokens: _Tokens | None = Field(default=None, description="The part of the prompt that was cached.")
    cost_usd: _Dollars | None = Field(default=None, description="This call's cost, in US dollars.")
    request_id: _RequestId = None

    def said(self) -> dict[str, Any]:
        return self.model_dump(exclude={"run", "request_id"}, exclude_none=True)

    def is_an_entry(self) -> bool:
        return bool(self.said())


class Finish(RunRequest[StatusReply]):
    """End the run: stop its jobs and, if a slot is left, submit its latest valid artifact."""

    op = "finish"
    reply = StatusReply
    long_polls = changes_the_run = closes_the_run = folds = True
    wait: _Wait = 0


OPERATIONS: dict[str, type[Request[Any]]] = {
    request.op: request
    for request in (
        Ping,
        Begin,
        GetTask,
        Status,
        List,
        Read,
        Write,
        StartJob,
        JobStatus,
        Cancel,
        Validate,
        Evaluate,
        EvaluationStatus,
        SearchPapers,
        ReadPaper,
        Report,
        Finish,
    )
}
