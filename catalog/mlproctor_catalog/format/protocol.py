"""The budgets of each tier, and the hash that tells one protocol from another."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from mlproctor_catalog.format.frozen import Frozen
from mlproctor_catalog.format.literature import Literature
from mlproctor_scoring.canonical import canonical_sha256
from mlproctor_scoring.spec import Tier, Track

PROTOCOL = "mlproctor-v1"
HOUR = 3600
GIB = 1024  # in MiB


class Feedback(StrEnum):
    SCORE = "score"
    NONE = "none"


class Budget(Frozen):
    """Everything a run may spend."""

    wall_seconds: Annotated[int, Field(ge=1, le=30 * 24 * HOUR)]
    cores: Annotated[int, Field(ge=1, le=1024)]
    memory_mib: Annotated[int, Field(ge=16, le=4096 * GIB)]
    gpu_seconds: Annotated[int, Field(ge=0, le=30 * 24 * HOUR)]
    disk_mib: Annotated[int, Field(ge=1, le=16384 * GIB)]
    shm_mib: Annotated[int, Field(ge=1, le=4096 * GIB)]
    files: Annotated[int, Field(ge=1, le=1_000_000)] = 200_000
    processes: Annotated[int, Field(ge=8, le=65_536)] = 2048
    submissions: Annotated[int, Field(ge=1, le=10_000)] = 2
    feedback: Feedback = Feedback.SCORE


TIER_BUDGETS = {
    Tier.EASY: Budget(
        wall_seconds=6 * HOUR, cores=4, memory_mib=16 * GIB, gpu_seconds=0, disk_mib=50 * GIB, shm_mib=8 * GIB
    ),
    Tier.MEDIUM: Budget(
        wall_seconds=12 * HOUR,
        cores=4,
        memory_mib=32 * GIB,
        gpu_seconds=4 * HOUR,
        disk_mib=200 * GIB,
        shm_mib=16 * GIB,
    ),
    Tier.HARD: Budget(
        wall_seconds=24 * HOUR,
        cores=8,
        memory_mib=64 * GIB,
        gpu_seconds=12 * HOUR,
        disk_mib=500 * GIB,
        shm_mib=32 * GIB,
    ),
}
# By size. A cold worker can take 10 s, which must stay under the hundredth of a clock at which a run is flagged.
GENERATED_BUDGETS = {
    "micro": {"wall_seconds": 1200, "cores": 1, "memory_mib": 2 * GIB, "disk_mib": GIB},
    "full": {"wall_seconds": 2 * HOUR, "cores": 2, "memory_mib": 4 * GIB, "disk_mib": 4 * GIB},
}


def departures(tier: Tier, budget: Budget) -> dict[str, int | str]:
    """The fields in which a budget differs from its tier's."""
    standard = TIER_BUDGETS[tier].model_dump(mode="json")
    return {name: value for name, value in budget.model_dump(mode="json").items() if value != standard[name]}


def protocol_sha256(track: Track, tier: Tier, budget: Budget, literature: Literature | None) -> str:
    """Equal for all tasks of a track that keep their tier's budget; any departure changes it, and so do papers."""
    tiers = {name.value: standard.model_dump(mode="json") for name, standard in TIER_BUDGETS.items()}
    rules = {
        "protocol": PROTOCOL,
        "track": track.value,
        "tiers": tiers,
        "departures": departures(tier, budget),
    }
    return canonical_sha256(
        rules | ({"literature": literature.model_dump(mode="json")} if literature else {})
    )
