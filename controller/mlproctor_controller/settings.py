"""What an operator can set for the controller, as `PROCTOR_*` variables."""

import contextlib
import json
import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, InstanceOf, PositiveFloat, PositiveInt, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from mlproctor_catalog.format.task import TaskId
from mlproctor_scoring.spec import Tier

_AROUND_HOSTS = re.compile(r"(postgres[\w+]*://(?:[^:/]*(?::[^@]*)?@)?)([^/?]*)(.*)")


def database_address(url: URL | str) -> URL:
    """SQLAlchemy takes PostgreSQL's list of hosts only as a query. The first that accepts writes is used."""
    if not (isinstance(url, str) and (parts := _AROUND_HOSTS.fullmatch(url)) and "," in parts[2]):
        return make_url(url)
    address = make_url(parts[1] + parts[3])
    hosts = [urlsplit(f"//{host}") for host in parts[2].split(",")]
    listed = {
        "host": ",".join(host.hostname or "" for host in hosts),
        "port": ",".join(str(host.port or 5432) for host in hosts),
    }
    return address.set(query={"target_session_attrs": "read-write", **address.query, **listed})


class Settings(BaseSettings):
    """Only a gateway needs the grader's address and the two secrets, and its command insists on them."""

    model_config = SettingsConfigDict(env_prefix="PROCTOR_", env_ignore_empty=True, frozen=True)

    database_url: InstanceOf[URL] | str
    blob_url: str
    """`s3://bucket[/prefix]`, or a folder's path."""
    s3_endpoint: str | None = None
    grader_url: str = ""
    """Where an operator's `task add` reaches the grader."""
    grant_key: SecretStr = SecretStr("")
    """Shared with the grader; signs the grants to upload labels."""
    log_secret: SecretStr = SecretStr("")
    """The log's signing keys are derived from it."""
    previous_log_secret: SecretStr | None = None
    """Set this to the old secret while you change it, so that the old key can vouch for the new one."""
    log_origin: Annotated[str, Field(pattern=r"^[!-*,-~]{1,200}$")] | None = None
    """The log's name, read when its first key is made. Printable ASCII with no space or plus."""
    platforms: frozenset[str] = frozenset({"grader"})
    """The scoring platforms that the brokers can reach."""
    pool_live_runs: PositiveInt = 2000
    team_live_runs: PositiveInt | None = None
    team_running_jobs: PositiveInt | None = None
    listed_files: PositiveInt = 250_000
    """The most files in a task, and the most that one job may change. Each takes up to 5 KiB of memory."""
    allow_small_nodes: bool = False
    begin_without_workers: bool = False
    tier_runtimes: Annotated[dict[Tier, TaskId], NoDecode] = {}
    """What the jobs of each tier run in, where a task names no runtime."""
    keep_superseded: bool = False
    retention_days: Annotated[float, Field(ge=0, le=100_000)] | None = None
    lease_seconds: PositiveFloat = 30
    autosave_seconds: PositiveFloat = 180
    platform_patience_seconds: PositiveFloat | None = None
    """How long an evaluation stays `pending` through an outage before it is `blocked`, on every platform."""
    official_patience_seconds: PositiveFloat | None = None
    """The same limit, but only for external platforms such as Kaggle."""

    def patience(self, platform: str) -> float:
        """An external platform's default outlasts a day's quota and a notebook that has to be run again."""
        if platform == "grader":
            return self.platform_patience_seconds or 3600
        return self.official_patience_seconds or self.platform_patience_seconds or 48 * 3600

    @field_validator("tier_runtimes", mode="before")
    @classmethod
    def _names_tiers(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        if given.lstrip().startswith("{"):
            return json.loads(given)
        pairs = [[part.strip() for part in each.split("=")] for each in given.split(",")]
        is_malformed = any(len(pair) != 2 or pair[0] not in tuple(Tier) for pair in pairs)
        if is_malformed or len(dict(pairs)) < len(pairs):
            raise ValueError("must be like medium=python-ml,hard=python-ml, with each tier at most once")
        return dict(pairs)

    @field_validator("database_url")
    @classmethod
    def _names_a_database(cls, url: URL | str) -> URL | str:
        with contextlib.suppress(ArgumentError, ValueError):
            if database_address(url).get_backend_name() in ("postgresql", "postgres", "sqlite"):
                return url
        raise ValueError("must be like postgresql://user:password@host:5432/database")
