import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.gateway.dashboard.visiting import PHONE, Site
from tests.gateway.dashboard.world import populate
from tests.support.needs import missing, reaches_for
from tests.support.rules import Rules

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# This replaces Playwright's own list, so it first repeats what keeps Chromium from calling out.
# The rest would start further processes for the window's own parts and for each page, which doubles the cost.
FEATURES_OFF = (
    "AimEnabled,HttpsFirstBalancedModeAutoEnable,HttpsUpgrades,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,"
    "OptimizationHints,PreconnectToSearch,SkipListAccountsWithoutGaiaCookies,Translate,"
    "AvoidUnnecessaryBeforeUnloadCheckSync,AvoidCorsURLLoaderRestartOnRedirect,DestroyProfileOnBrowserClose,"
    "PaintHolding,InitialWebUI,PreloadTopChromeWebUI,RenderDocument,SpareRendererForSitePerProcess,"
    "WebUIOmniboxAimPopup,WebUIOmniboxPopup,WebUIReloadButton"
)
ARGUMENTS = [*QUIET, "--disable-software-rasterizer", f"--disable-features={FEATURES_OFF}"]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    reaches_for("Chromium")
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        missing("Chromium; `make services` installs it")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=ARGUMENTS) as running,
    ):
        yield running


@pytest.fixture
def page(browser):
    """A phone's. The test fails if a script errs or speaks, the policy is broken, or another host is asked."""
    faults = []
    with browser.new_context(viewport={"width": PHONE, "height": 800}) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        for event in ("pageerror", "dialog"):
            page.on(event, faults.append)
        page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        page.on(
            "request", lambda sent: re.match("http://127.0.0.1:|file:", sent.url) or faults.append(sent.url)
        )
        yield page
    assert faults == []


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Empty at first, and shared by a file's tests."""
    rules = Rules(tmp_path_factory.mktemp("site"))
    rules.report_node(gpus=[81920])
    with Site(rules) as running:
        yield running
    rules.controller.database.close()


@pytest.fixture(scope="module")
def operator(site):
    return site.visitor("operator")


@pytest.fixture
def operators_page(page, site, operator):
    cookies = operator.cookies.items()
    page.context.add_cookies([{"name": name, "value": value, "url": site.url} for name, value in cookies])
    return page


@pytest.fixture(scope="module")
def world(site):
    return populate(site.rules)


@pytest.fixture
def own_site(rules):
    with Site(rules) as running:
        yield running
