"""A real `proctor serve` under a steady mixed load. Exits 1 if it leaks, or logs a traceback.

python -m benchmarks.soak --minutes 20
"""

import argparse
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mlproctor_scoring.isolated.process_pool import IDLE_SECONDS
from tests.endurance import holdings
from tests.endurance.confined import Confined
from tests.endurance.load import Load

AGENTS = 3
LEAST_ROUNDS = 12
# By then the worker has dropped the finished runs' checkouts, and the idle checkers have retired.
REST_SECONDS = IDLE_SECONDS + 2


def soak(service: Confined, seconds: float) -> list[dict[str, float]]:
    """Each round is every visit twice, in a new order. The service is sampled in the rest that follows."""
    load, order = Load(service), random.Random(0)
    samples, runs, started = [], 0, time.monotonic()
    print("seconds", "runs", *holdings.ALLOWED_GROWTH, sep="  ")
    with ThreadPoolExecutor(AGENTS) as agents:
        while time.monotonic() - started < seconds or len(samples) < LEAST_ROUNDS:
            visits = order.sample(load.visits * 2, 2 * len(load.visits))
            for visit in [agents.submit(each, random.Random(order.random())) for each in visits]:
                visit.result()
            runs += len(visits)
            time.sleep(REST_SECONDS)
            samples.append(holdings.sample(service))
            row = {"seconds": time.monotonic() - started, "runs": runs} | samples[-1]
            print(*(f"{value:{len(name)}.0f}" for name, value in row.items()), sep="  ", flush=True)
    return samples


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as folder, Confined(Path(folder)) as service:
        leaks = holdings.leaks(soak(service, 60 * minutes))
        faults = [f"leak: {name} grew by {grown:.0f}" for name, grown in leaks.items()]
        if leaks.keys() & {"loose_files", "loose_mib"}:
            faults += [f"  {path}" for path in holdings.loose(service)[-20:]]
        if "Traceback" in (log := service.log.read_text()):
            faults.append(log[log.index("Traceback") :][:5000])
    print("\n".join(faults) or "no leak")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
