"""A finding refuses its task, unless task.toml accepts it by name and says why."""

import difflib
import json
from collections.abc import Iterator, Mapping

from mlproctor_catalog.admission.leaks.attack import Finding
from mlproctor_catalog.format.admission_report import Group, Probe, ProbeStatus
from mlproctor_catalog.format.config import SETTINGS


class Acceptances:
    def __init__(self, reasons: Mapping[str, str]) -> None:
        self._reasons = reasons
        self._met: set[str] = set()

    def settle(self, name: str, probe: Probe) -> Probe:
        """The probe, with the author's reason if it is accepted."""
        self._met.add(name)
        if name not in self._reasons:
            return probe
        detail = f"{probe.detail:.480}; accepted: {self._reasons[name]}"
        return probe.model_copy(update={"outcome": ProbeStatus.ACCEPTED, "detail": detail})

    def probe(self, finding: Finding) -> Probe:
        probe = Probe(
            group=Group.LEARNED,
            name=finding.name,
            outcome=ProbeStatus.BYPASS if finding.refuses else ProbeStatus.PASSED,
            raw_score=finding.raw_score,
            score=None if finding.score is None else repr(finding.score),
            detail=finding.message,
        )
        return self.settle(finding.name, probe)

    def unmatched(self) -> Iterator[str]:
        for name in (name for name in self._reasons if name not in self._met):
            close = difflib.get_close_matches(name, sorted(self._met - self._reasons.keys()), n=1)
            remedy = f"did you mean {close[0]!r}?" if close else "remove it"
            yield f"{SETTINGS} accepts {name!r}, but admission made no finding of that name; {remedy}"


def how_to_accept(name: str) -> str:
    line = f'{json.dumps(name, ensure_ascii=False)} = "WHY"'
    return f"If it is harmless, add {line} under [accepted_findings] in {SETTINGS}"
