"""The account and the pace, from `PROCTOR_KAGGLE_*`. Kaggle's own variables and files are never read."""

import ipaddress
import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

NO_CREDENTIALS = "set PROCTOR_KAGGLE_TOKEN, or PROCTOR_KAGGLE_USERNAME and PROCTOR_KAGGLE_KEY"
_TOKEN_PREFIX = "KGAT_"


class KaggleSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="PROCTOR_",
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
    )

    kaggle_token: SecretStr | None = None
    kaggle_username: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,100}$")] | None = None
    kaggle_key: SecretStr | None = None
    kaggle_endpoint: str | None = None
    """The URL of a server to use in place of Kaggle. Calls then go to `<endpoint>/api/v1/...`."""
    kaggle_timeout_seconds: PositiveFloat = 40
    kaggle_poll_seconds: PositiveFloat = 5
    """The first pause between two looks, or two tries. Every later pause is a multiple of it."""
    kaggle_doubt_seconds: NonNegativeFloat = 1800
    """How long to wait for a submission to appear, after a call that may or may not have made it."""
    kaggle_notebook_seconds: PositiveInt = 9 * 3600
    """How long an agent's inference code may run."""
    kaggle_notebook_wait_seconds: PositiveFloat = 13 * 3600
    """When a notebook counts as stuck. Kaggle ends a session after 12 hours."""
    kaggle_accelerator: str = "NvidiaTeslaT4"
    """For the notebooks of tasks whose budget has a GPU; `none` for no GPU."""
    kaggle_zip_above_bytes: PositiveInt = 50 * 2**20

    @property
    def bearer(self) -> str | None:
        """A token that was given as the key would be refused as one, so it is sent as what it is."""
        if self.kaggle_token:
            return self.kaggle_token.get_secret_value()
        key = self.kaggle_key.get_secret_value() if self.kaggle_key else ""
        return key if key.startswith(_TOKEN_PREFIX) else None

    @property
    def has_credentials(self) -> bool:
        return bool(self.bearer or (self.kaggle_username and self.kaggle_key))

    @property
    def is_wanted(self) -> bool:
        """Some credential is set, though perhaps only half of a pair."""
        return bool(self.kaggle_token or self.kaggle_username or self.kaggle_key)

    @field_validator("kaggle_token", "kaggle_key")
    @classmethod
    def _fits_a_header(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is None:
            return None
        value = secret.get_secret_value().strip()
        if not re.fullmatch(r"[!#-~]+", value):
            raise ValueError("must be the secret alone, with no quotes, spaces or line breaks in it")
        return SecretStr(value)

    @field_validator("kaggle_endpoint")
    @classmethod
    def _keeps_credentials_secret(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        host = parts.hostname or ""
        if not host or not (parts.scheme == "https" or (parts.scheme == "http" and _is_loopback(host))):
            raise ValueError("must be an https:// address, or an http:// one on this machine")
        return url.rstrip("/")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
