"""The client for agents.

with Client().run(run_id) as run:
    run.write("train.py", source)
    run.job(["python3", "train.py"], wait=True)
    print(run.evaluate().wait().raw_score)
"""

import importlib
from typing import TYPE_CHECKING

from mlproctor._errors import BadArgument, ProctorError, Refused, Unreachable, WaitTimeout
from mlproctor._version import __version__

if TYPE_CHECKING:
    from mlproctor._client.asynchronous import AsyncClient, AsyncEvaluation, AsyncJob, AsyncRun
    from mlproctor._client.blocking import Client, Evaluation, Job, Run
else:
    # httpx and pydantic take most of a command's start, so they wait until a client is asked for.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "_client.asynchronous" if name.startswith("Async") else "_client.blocking"
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "AsyncClient",
    "AsyncEvaluation",
    "AsyncJob",
    "AsyncRun",
    "BadArgument",
    "Client",
    "Evaluation",
    "Job",
    "ProctorError",
    "Refused",
    "Run",
    "Unreachable",
    "WaitTimeout",
    "__version__",
]
