"""How long the runner waits, and how often it tries. `docs/reference/clients.md` promises some of these figures."""

from mlproctor import _terms

TIDY_SECONDS = 10
"""How long an agent may go on after its run has ended before the deadline."""

STOP_SECONDS = 3
"""Between SIGTERM and SIGKILL."""

OUTAGE_SECONDS = 600
"""How long the service may be away."""

MOST_RERUNS = _terms.MOST_RERUNS
"""Of one task and seed, in one command, after an `infra_failure`."""

MOST_CRASHES = _terms.MOST_CRASHES
"""In a row, after which no more runs begin."""

QUICK_SECONDS = _terms.QUICK_SECONDS
"""A failure counts as such a crash if it comes this soon after the agent's start."""

POLL_SECONDS = 2.0
"""Between looks at the service."""
