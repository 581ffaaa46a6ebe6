"""`proctor experiment`, `compare`, `stats` and `score`."""

from mlproctor_cli.commands.experiment import statistics
from mlproctor_cli.commands.experiment.commands import app
from mlproctor_cli.commands.experiment.compare import compare

app.command()(statistics.stats)
app.command()(statistics.attempts)

__all__ = ["app", "compare"]
