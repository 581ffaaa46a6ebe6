"""What each component reads from its environment, beside the controller's own settings."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from mlproctor_controller.settings import Settings


def _scheme(*schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        if url.partition("://")[0] not in schemes:
            raise ValueError(f"must start with {' or '.join(f'{scheme}://' for scheme in schemes)}")
        return url.rstrip("/")

    return AfterValidator(check)


Secret = Annotated[SecretStr, Field(min_length=32)]
HttpUrl = Annotated[str, _scheme("http", "https")]


class _FromEnvironment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PROCTOR_", env_ignore_empty=True)


class Monitoring(_FromEnvironment):
    monitor_port: int | None = Field(default=None, ge=1, le=65535)
    monitor_host: str = "127.0.0.1"
    log_format: Literal["json", "text"] = "json"


class Draining(_FromEnvironment):
    linger_seconds: NonNegativeFloat = 5
    drain_seconds: NonNegativeFloat = 20


class QueueSettings(_FromEnvironment):
    queue_url: Annotated[str, _scheme("redis", "rediss")]


class GatewaySettings(Settings):
    grader_url: HttpUrl = Field()
    grant_key: Secret = Field()
    log_secret: Secret = Field()
    model_proxy_url: HttpUrl | None = None
    """The URL at which a gateway reaches `proctor broker --port`. Without it, no hosted agent can call a model."""


class MigrationSettings(Settings):
    log_secret: Secret = Field()
    operator_token: Secret
    pool_token: Secret


class BrokerSettings(Settings):
    grader_url: HttpUrl = Field()
    grader_token: Secret


class GraderSecrets(_FromEnvironment):
    grant_key: Secret
    grader_token: Secret


class LinkSettings(_FromEnvironment):
    url: HttpUrl
    pool_token: SecretStr
