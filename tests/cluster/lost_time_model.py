"""The protocol's rules of lost time, worked out from what the test saw and with none of the service's code.

Time is a set of ticks. The test cannot see the very moment at which the service noticed a fault, so it gives bounds.
"""

import math

TICK = 0.1
USUAL_WAIT, SHORTEST_OUTAGE, BEAT = 2, 3, 1
# The service looks at its bucket only every few beats, and comes back to its stores a little after they do.
SLACK = 4


def ticks(since, until):
    return set(range(math.ceil(since / TICK), math.floor(until / TICK)))


def bounds(result, jobs, dead, doubtful):
    """The least and the most seconds that the run can have lost. Each run has a team to itself.

    `jobs` has each job's reply, with when it was asked for and when that was acknowledged. `dead` has the spans in
    which the test kept the service down, and `doubtful` those in which it saw the service fail or falter.
    """
    begun = result.begun_at.timestamp()
    lifetime = ticks(begun, begun + result.resources.wall_seconds)
    down = (
        ticks(since + SLACK, until)
        for since, until in dead
        if until - max(since, begun) > SHORTEST_OUTAGE + SLACK
    )
    outage = set().union(*down) - ticks(begun, begun + BEAT + TICK)
    maybe = set().union(*(ticks(since - SLACK, until + SLACK) for since, until in doubtful))
    least, most, carried_on = set(), set(maybe), set()
    for job, asked, acknowledged in jobs:
        turn = (job.started_at or job.ended_at).timestamp()
        ran = ticks(turn, job.ended_at.timestamp())
        waited = ticks(acknowledged, turn) & lifetime
        least |= waited if len(waited) * TICK > USUAL_WAIT + TICK else set()
        most |= ticks(asked, turn) if turn - asked > USUAL_WAIT else set()
        # A job may have waited for its data for as long as it was held and not running.
        held = job.ended_at.timestamp() - turn - job.usage.wall_seconds
        most |= ran if job.state == "lost" else ticks(turn, turn + held) if held > USUAL_WAIT else set()
        (least if job.state == "lost" else carried_on).update(ran)
    least |= outage - carried_on
    return len(least & lifetime) * TICK, len(most & lifetime) * TICK


def status(result, jobs):
    """Of an agent whose every artifact is valid, while no evaluation is blocked."""
    clock = (result.deadline - result.begun_at).total_seconds()
    scored = any(each.state == "scored" for each in result.evaluations)
    if result.lost_seconds >= clock / 10 or (not scored and any(job.state == "lost" for job, *_ in jobs)):
        return "infra_failure", "service", result.lost_seconds >= clock / 100
    return *(("ok", None) if scored else ("agent_failure", "agent")), result.lost_seconds >= clock / 100
