import pytest

from mlproctor._admin.experiments import Declaration, Plan
from mlproctor._admin.hosting import ModelLimits
from mlproctor_cli.commands.evaluation import forecast


@pytest.mark.parametrize(
    ("hours", "told"),
    [(2 / 3, "40 min"), (6, "6 h"), (1.5, "1 h 30 min"), (1200, "1,200 h"), (0.001, "1 min")],
)
def test_the_time_allowed_is_told_in_hours_and_minutes(hours, told):
    plan = Plan.model_construct(runs=2, wall_hours=hours, warnings=[])
    first, *_ = forecast.lines([Declaration(system="mine", tasks=["t"])], [plan], [], ModelLimits())
    assert first.startswith(f"mine: 2 runs, with {told} allowed in all.")
