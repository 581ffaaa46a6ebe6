"""The reference agents.

with Client().run() as run:
    solve("react", run, Settings(model="my-model", model_url="http://127.0.0.1:8000/v1"), print)
"""

from mlproctor.agents._kits import Kit
from mlproctor.agents._registry import NAMES, check, solve
from mlproctor.agents._settings import Settings

__all__ = ["NAMES", "Kit", "Settings", "check", "solve"]
