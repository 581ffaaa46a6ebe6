"""For each task that is built: how its source is split, and which systems make its board."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mlproctor_catalog.builders.practice import splits, views
from mlproctor_catalog.builders.practice.forecasters import forecasters
from mlproctor_catalog.builders.practice.systems import Systems, learners
from mlproctor_catalog.builders.starter.splits import Split
from mlproctor_scoring.spec import SubmissionSpec


@dataclass(frozen=True)
class Recipe:
    split: Callable[..., Split]
    """Takes the origin's files in their order, without a licence text."""
    systems: Callable[[Path, SubmissionSpec], Systems]
    """Takes the task's data/, and so cannot see the answers."""


# The numbers are the most rows that a system is fitted on. They keep the whole build to a few minutes.
RECIPES = {
    "home-prices": Recipe(splits.home_prices, partial(learners, views.of_table, 2000)),
    "doctor-visits": Recipe(splits.doctor_visits, partial(learners, views.of_table, 6000)),
    "monthly-demand": Recipe(splits.monthly_demand, forecasters),
    "garments": Recipe(splits.garments, partial(learners, views.of_images, 4000)),
    "written-digits": Recipe(splits.written_digits, partial(learners, views.of_images, 4000)),
    "film-reviews": Recipe(splits.film_reviews, partial(learners, views.of_reviews, 10_000)),
    "food-reviews": Recipe(splits.food_reviews, partial(learners, views.of_reviews, 4000)),
    "spoken-digits": Recipe(splits.spoken_digits, partial(learners, views.of_clips, 2500)),
    "speakers": Recipe(splits.speakers, partial(learners, views.of_clips, 300)),
    "wildlife-strikes": Recipe(splits.wildlife_strikes, partial(learners, views.of_reports, 6000)),
    "hydration": Recipe(splits.hydration, partial(learners, views.of_molecules, 500)),
}
