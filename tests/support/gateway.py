"""A real gateway in a thread of this process, over a controller for which the test plays worker and broker."""

import contextlib

from mlproctor_cli.services.http import listen, served, url_of
from mlproctor_controller.auth import tokens
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.app import create_app


@contextlib.contextmanager
def gateway(rules):
    """Gives its URL."""
    with listen(0) as listener, served(create_app(rules.controller, lambda: True), listener):
        yield url_of(listener)


def operator_token(rules):
    return rules.do(tokens.create, rules.operator, Role.OPERATOR, "otto", None, None)[1]
