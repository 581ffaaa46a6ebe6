"""The dashboard of a real gateway, and a visitor to its pages."""

import contextlib
import re
from html.parser import HTMLParser

import httpx
from playwright.sync_api import expect

from mlproctor_controller.auth import tokens
from mlproctor_controller.storage.tables import Role
from tests.support.gateway import gateway

PHONE, DESKTOP = 390, 1280
_SCROLLING = """[...document.querySelectorAll(".scroll")]
    .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.ariaLabel)"""


class Document(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.response, self.status = response, response.status_code
        self.elements, self.rows, self._texts, self._cell = [], [], [], None
        self.feed(response.text)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._texts.append(" " * (tag not in ("bdi", "a", "strong", "code")))
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self._cell = len(self._texts)

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self.rows[-1].append(" ".join("".join(self._texts[self._cell :]).split()))

    def handle_data(self, data):
        self._texts.append(data)

    def links(self, pattern="", **having):
        found = (each for tag, each in self.elements if tag == "a" and having.items() <= each.items())
        return [each["href"] for each in found if re.search(pattern, each["href"])]

    def row(self, text):
        (found,) = (row for row in self.rows if any(text in cell for cell in row))
        return found


class Visitor(httpx.Client):
    def __init__(self, url):
        super().__init__(
            base_url=url, timeout=60, trust_env=False, verify=False, headers={"Accept": "text/html"}
        )

    def page(self, address, **query):
        response = self.get(address, params=query or None)
        assert response.status_code == 200, response.text
        return Document(response)

    def proof(self):
        return re.search(r'name="proof" value="(\w+)"', self.get("/sign-in").text)[1]

    def send_form(self, address, files=None, headers=None, **fields):
        return self.post(address, data={"proof": self.proof()} | fields, files=files, headers=headers)

    def every_page(self, address):
        while address:
            yield (page := self.page(address))
            address = next(iter(page.links(rel="next")), None)


class Site(contextlib.ExitStack):
    def __init__(self, rules):
        super().__init__()
        self.rules = rules
        self.url = self.enter_context(gateway(rules))

    def token(self, role, name="someone", scope=None, seconds=None):
        return self.rules.do(tokens.create, self.rules.operator, Role(role), name, scope, seconds)[1]

    def stranger(self):
        self.callback((visitor := Visitor(self.url)).close)
        return visitor

    def visitor(self, role, name="someone", **options):
        visitor = self.stranger()
        assert visitor.send_form("/sign-in", token=self.token(role, name, **options)).status_code == 303
        return visitor


def crawl(visitor, passing="^$"):
    """Every page that links lead to, but for the addresses that match `passing`."""
    found, waiting = {}, ["/"]
    while waiting:
        if (address := waiting.pop().partition("#")[0]) and address not in found:
            found[address] = response = visitor.get(address)
            if response.headers.get("Content-Type", "").startswith("text/html"):
                waiting += (each for each in Document(response).links() if not re.search(passing, each))
    return found


def scrolling_tables(page, width):
    """In a window of that width, which the page itself must fit."""
    page.set_viewport_size({"width": width, "height": 800})
    fits, tables = page.evaluate(f"[document.documentElement.scrollWidth, {_SCROLLING}]")
    assert fits == width
    return tables


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
