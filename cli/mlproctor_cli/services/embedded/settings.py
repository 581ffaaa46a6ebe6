"""What only `proctor serve` reads from its environment."""

from pydantic_settings import BaseSettings, SettingsConfigDict


class EmbeddedSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PROCTOR_", env_ignore_empty=True)

    starter_tasks: bool = True
    """Whether to install the starter tasks that the service never had. `proctor task add-starters` does so later."""
