"""The dashboard: pages rendered on the server, which a cookie opens and a bearer token does not.

Its queries are in the controller's `views/`, and its pages stay out of the OpenAPI document.
"""

from fastapi import FastAPI

from mlproctor_gateway.dashboard import (
    assets,
    audit,
    conversation,
    experiments,
    leaderboard,
    operations,
    review,
    routing,
    run_files,
    runs,
    sign_in,
    tasks,
)

PAGES = [
    page
    for module in (
        leaderboard,
        sign_in,
        experiments,
        runs,
        conversation,
        run_files,
        tasks,
        operations,
        audit,
        review,
    )
    for page in module.pages
]


def install(app: FastAPI) -> None:
    """After the API's routes, so that an agent's call is never matched against a page."""
    app.router.routes += [
        assets.route,
        *(page.route() for page in (*PAGES, *routing.redirects_from_forms(PAGES))),
    ]
    app.router.default = routing.not_found
