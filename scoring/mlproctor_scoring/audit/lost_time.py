"""What lost time means for a result. The service and a verifier apply the rule by this same code."""

from datetime import datetime, timedelta
from decimal import Decimal

FAILS = Decimal("0.1")
"""A run that lost this share of its clock is an `infra_failure`, whatever it scored."""
FLAGGED = Decimal("0.01")


def share(lost_seconds: str, begun_at: datetime, deadline: datetime) -> Decimal:
    return Decimal(lost_seconds) * 1_000_000 / ((deadline - begun_at) // timedelta(microseconds=1))
