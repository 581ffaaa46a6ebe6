"""The limits that do not depend on a task. `docs/reference/limits.md` lists them with the rest."""

from typing import NamedTuple

from mlproctor import _terms

MIB = 2**20
GIB = 2**30


class Allowance(NamedTuple):
    """What one caller may use of one gateway."""

    open_requests: int
    held_bytes: int
    rate: int
    """Requests a second."""


RUN_ALLOWANCE = Allowance(256, 128 * MIB, 200)
TOKEN_ALLOWANCE = Allowance(10_000, 256 * MIB, 1000)
ALL_RUNS_ALLOWANCE = Allowance(10_000, 384 * MIB, 2000)
WORKER_ALLOWANCE = Allowance(50_000, 8 * GIB, 20_000)  # a whole cluster's workers may share one token
BURST_SECONDS = 10  # worth of requests may come at once
BODY_SILENCE_SECONDS = 30
BODY_BYTES_PER_SECOND = 8 * 1024
UNREAD_ANSWER_SECONDS = 300

REQUEST_BYTES = 64 * MIB
REQUEST_VALUES = 250_000
MCP_REQUEST_BYTES = 16 * MIB
MODEL_REQUEST_BYTES = 32 * MIB
MODEL_REPLY_BYTES = 128 * MIB
MODEL_SILENCE_SECONDS = 3600
STREAMED_BYTES = _terms.STREAMED_BYTES
READ_BYTES = 16 * MIB
LIST_ENTRIES = 10_000
QUERY_WORDS = 32
FOUND_PAPERS = 20
PAPER_CHARACTERS = 16_000  # of one read
PAPER_INDEXES = 32  # that a process keeps, each of one collection and cut-off
PATH_BYTES = 1024
PATH_DEPTH = 128  # a sandbox ends a job whose folders go deeper
NAME_BYTES = 255
ARGV_BYTES = 1 * MIB
ARGV_ITEMS = 8000
ARGUMENT_BYTES = 128 * 1024 - 1  # Linux's MAX_ARG_STRLEN, less the closing NUL
OUTPUT_BYTES = 1 * MIB
SHELL_STATE_CHARACTERS = 30_000  # at four bytes each, they fit in one variable
QUEUED_JOBS = 1000
BACKGROUND_JOBS = 16
JOBS = 100_000
STATUS_ARGV_CHARACTERS = 8000
ARTIFACT_BYTES = 4 * GIB
LARGE_FILE_BYTES = 16 * MIB  # only a larger file is ever freed; two indexes of the schema have this figure
SMALL_UPLOAD_BYTES = 1 * MIB  # like the artifact, it may use some of a disk's reserve
HISTORY_FACTOR = 10  # every version of a file is kept, so a run may store this many workspaces' worth
AUTOSAVE_FACTOR = 2  # and this many more, spread over its clock, in saves that nobody asked for
AUTOSAVE_DISK_PART = 16  # but only this part of the room that a folder of blobs had when the run began
AUTOSAVED_FILES = 300_000
FILE_VERSIONS = 1_000_000  # however small: sealing a run holds them all in memory
ARTIFACT_VERSIONS = 100_000  # that may be written past it
REPORTED_SKIPS = 50
TASK_DATA_BYTES = 4096 * GIB
AGENT_FILES = 10_000  # each package is one
AGENT_BYTES = 2 * GIB
AGENT_UNPACKED_FILES = 200_000
AGENT_UNPACKED_BYTES = 8 * GIB
TEAM_AGENT_BYTES = 20 * GIB
MANIFEST_BYTES = 1 * GIB
LISTED_FILE_BYTES = 384  # of JSON, on average, for each file that a task's or a job's list may have
LISTED_FILE_VALUES = 6  # a deletion is one value, and so counts as a sixth of a file
EXPERIMENT_RUNS = _terms.EXPERIMENT_RUNS
WAITING_LAUNCHES = 1000  # of one team, apart from its experiments'
RESTARTS_AFTER_LOSS = 5  # of a hosted agent on one run, after its job was lost
LAST_RETRY_SECONDS = 30  # how long an agent that gives up on the service may take to exit
RESTARTS_AFTER_OUTAGE = 20  # and after it exited while its model or the service was away
SPENT_GRACE_SECONDS = 30  # for which a hosted agent may idle once its model budget is spent
PROFILE_BYTES = 1 * MIB
ENTRY_BYTES = 64 * 1024  # of the request and the observation of one recorded operation, or of one report
ENTRY_TEXT = 16_000  # characters of one text in it
REPORT_TEXT = 60_000
ENTRY_ITEMS = 200
RECORDED_BYTES = 128 * MIB  # of a run's operations, and again of its reports; then texts are cut short
RECORDED_OPERATIONS = 250_000
RECORDED_FROM_OUTSIDE = 2_000  # entries of a hosted run, apart from its agent's; at most 64 KiB each
REPORTS = 100_000
RECORDED_CALL_BYTES = 512 * MIB  # of a run's model calls, as stored; then it can make no more
REFUSED_CALL_BYTES = 16 * MIB  # of those that its endpoint refused; then they are only counted
