"""The external platforms that this environment has credentials for. Only a broker may ask."""

import os
from typing import TYPE_CHECKING

from mlproctor_cli.services.process import load

if TYPE_CHECKING:
    from mlproctor_broker.platform import Platform


def external() -> "dict[str, Platform]":
    """Takes the credentials out of the environment, so that no child process inherits them."""
    from mlproctor_broker.platforms.kaggle.settings import KaggleSettings

    settings = load(KaggleSettings)
    for name in [name for name in os.environ if name.upper().startswith(("PROCTOR_KAGGLE_", "KAGGLE_"))]:
        del os.environ[name]
    if not settings.is_wanted:
        return {}
    from mlproctor_broker.platforms.kaggle.adapter import KagglePlatform  # its SDK is slow to load

    return {"kaggle": KagglePlatform(settings)}
