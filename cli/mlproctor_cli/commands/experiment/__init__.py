"""`proctor experiment`, `compare`, `stats` and `score`."""

from mlproctor_cli.commands.experiment import attempts, stats
from mlproctor_cli.commands.experiment.commands import app
from mlproctor_cli.commands.experiment.compare import compare

app.command("stats")(stats.of_experiments)
app.command()(attempts.attempts)

__all__ = ["app", "compare"]
