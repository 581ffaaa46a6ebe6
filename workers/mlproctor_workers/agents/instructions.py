"""What a hosted agent is told. It is made from the `task` operation's answer, so it cannot name the task's source."""

from mlproctor._admin.hosting import ModelLimits
from mlproctor.operations import TaskReply
from mlproctor.tools._action import duration
from mlproctor.tools._run import describe_task
from mlproctor_controller.schemas.worker import AgentAssignment

_RESTARTED = """\
# You have been restarted

You worked on this task before, and were interrupted through no fault of yours. /work has your files as they were last
saved, and anything else may be gone. Look there and run `proctor status` before you go on: earlier submissions stand,
and the time and the model budget that you used are still spent."""

_COMMANDS = """\
# Commands

- `proctor status` shows what is left of your time and submissions, and your scores so far.
- `proctor validate` checks the submission's format. It is free, and gives no score.
- `proctor submit` has the submission scored, waits, and prints the raw score. It uses one of your submissions, even \
if the file is invalid.
- `proctor finish` ends the run, and you with it."""

_GPU_JOBS = """\
- `proctor gpu -- python3 train.py` runs a command with a GPU, from the current folder. It shows the output and \
returns the exit code. Only such commands have a GPU, and they spend GPU time for as long as they run. They share \
{} with you, but not your variables: set those with `proctor gpu -- env NAME=VALUE ...`."""
_GPU_JOBS_APART = (
    _GPU_JOBS.format("/work")
    + " They run on another machine, with another /tmp. Each gets your files as they are when "
    "it starts, and you get its files when it ends, so follow one by its output. Keep /work small, since "
    "the time to copy it for each of them can count as GPU time."
)

_HELD_GPU = "You have a GPU for the whole run, and all of your time counts as GPU time."
_PAPERS = (
    "search_papers and read_paper are MCP tools at $PROCTOR_URL/mcp, with the bearer token $PROCTOR_TOKEN."
)
_UNISOLATED = (
    "Here /work and /data stand for the folders $PROCTOR_WORK and $PROCTOR_DATA. You start in the first."
)


def write(
    task: TaskReply,
    agent: AgentAssignment,
    seconds: float,
    *,
    is_isolated: bool = True,
    is_in_pod: bool = False,
) -> str:
    has_gpu, holds_gpu = task.budget.gpu_seconds > 0, agent.spec.gpu == "held"
    rules = [
        "Nobody will answer a question, so work on your own until you are done.",
        f"You have {duration(seconds)} from when you started, and are then stopped.",
        f"Keep a valid /work/{task.submission.path} from early on. When you exit or are stopped, the run ends, and its "
        "latest valid version is submitted if a submission is left.",
        "Only /work is saved. You and all that you start share the cores and the memory.",
        *_model_budget(agent.limits),
        *[_HELD_GPU] * (has_gpu and holds_gpu),
        *[_PAPERS] * bool(task.literature),
        *[_UNISOLATED] * (not is_isolated),
    ]
    if agent.spec.image:
        # The task's runtime is then only that of its jobs.
        task = task.model_copy(update={"packages": {}, "gpu_packages": task.gpu_packages or task.packages})
    gpu_jobs = _GPU_JOBS_APART if is_in_pod else _GPU_JOBS.format("/work and /tmp")
    parts = [
        *[_RESTARTED] * bool(agent.restarts),
        f"# The task\n\n{describe_task(task)}",
        "# The rules\n\n" + "\n".join(f"- {rule}" for rule in rules),
        _COMMANDS + f"\n{gpu_jobs}" * (has_gpu and not holds_gpu),
    ]
    return "\n\n".join(parts) + "\n"


def _model_budget(limits: ModelLimits) -> list[str]:
    most = [
        *([f"${limits.max_cost:g}"] if limits.max_cost else []),
        *([f"{limits.max_tokens:,} tokens"] if limits.max_tokens else []),
        *([f"{limits.max_steps:,} calls"] if limits.max_steps else []),
    ]
    return [f"Your model may use at most {' and '.join(most)} in all. Further calls are refused."] * bool(
        most
    )
