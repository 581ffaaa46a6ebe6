"""How long the runner waits, and how often it tries. `docs/reference/clients.md` promises these figures."""

TIDY_SECONDS = 10
"""How long an agent may go on after its run has ended before the deadline."""

STOP_SECONDS = 3
"""Between SIGTERM and SIGKILL."""

OUTAGE_SECONDS = 600
"""How long the service may be away."""

MOST_RERUNS = 2
"""Of one task and seed, in one command, after an `infra_failure`."""

MOST_CRASHES = 3
"""In a row, after which no more runs begin."""

QUICK_SECONDS = 10
"""A failure counts as such a crash if it comes this soon after the agent's start."""

POLL_SECONDS = 2.0
"""Between looks at the service."""
