"""A controller's database, for as long as a command or a service uses it."""

import contextlib
from collections.abc import Iterator

import sqlalchemy as sa

from mlproctor_cli.output.errors import CommandError
from mlproctor_controller.storage.context import Controller


@contextlib.contextmanager
def using(controller: Controller) -> Iterator[Controller]:
    """A failure is told in the database's own words, without the SQL."""
    try:
        yield controller
    except sa.exc.DBAPIError as error:
        raise CommandError(f"cannot use the database: {' '.join(str(error.orig).split())}") from error
    finally:
        controller.database.close()
