import pytest
import sqlalchemy as sa

from mlproctor_controller.auth import sessions, tokens
from mlproctor_controller.jobs import workers
from mlproctor_controller.storage.tables import SignIn
from tests.support.refusals import refused
from tests.support.service import proctor


def is_in(visitor):
    return visitor.get("/runs").status_code == 200


def new_link(site, role="operator"):
    made = site.stranger().post("/v1/sign-in-links", headers={"Authorization": f"Bearer {site.token(role)}"})
    return made.json()["path"]


def test_signing_in_replaces_the_cookie_and_stores_neither_it_nor_the_token(site):
    visitor, token = site.stranger(), site.token("team")
    visitor.proof()
    (before,) = visitor.cookies.values()
    response = visitor.send_form("/sign-in", token=f" {token}\n")
    (after,) = visitor.cookies.values()
    assert (is_in(visitor), after != before, token in response.headers["Set-Cookie"]) == (True, True, False)
    assert {"HttpOnly", "SameSite=lax"} <= set(response.headers["Set-Cookie"].split("; "))
    assert after not in site.rules.do(lambda tx: tx.session.scalars(sa.select(SignIn.secret_sha256)).all())


def test_behind_tls_the_cookie_is_secure_and_bound_to_the_host(site):
    cookie = site.stranger().get("/sign-in", headers={"X-Forwarded-Proto": "https"}).headers["Set-Cookie"]
    assert (cookie.startswith("__Host-"), "Secure" in cookie.split("; ")) == (True, True)


def test_a_cookie_opens_no_route_of_the_api(site):
    assert site.visitor("operator").get("/v1/runs").status_code == 401


def test_a_wrong_token_is_told_so(site):
    response = site.stranger().send_form("/sign-in", token="mlp_wrong")
    assert (response.status_code, "does not know the token" in response.text) == (401, True)


@pytest.mark.parametrize(
    ("wanted", "landing"),
    [("/audit?q=a%20b", "/audit?q=a%20b")]
    + [
        (each, "/runs")
        for each in ("//example.org", "/\\example.org", "/\t/example.org", "https://example.org", "")
    ]
    + [(anothers_link, "/runs") for anothers_link in ("/sign-in/code", "/a/../%73ign-in\\code")],
)
def test_signing_in_leads_on_only_to_our_own_pages(site, wanted, landing):
    assert (
        site.stranger().send_form("/sign-in", token=site.token("team"), next=wanted).headers["Location"]
        == landing
    )


def test_signing_out_ends_the_session_for_a_copy_of_the_cookie_too(site):
    visitor, thief = site.visitor("team"), site.stranger()
    thief.cookies.update(visitor.cookies)
    assert is_in(thief)
    visitor.send_form("/sign-out")
    assert (is_in(visitor), is_in(thief)) == (False, False)


def test_a_session_ends_with_its_token_or_its_time(site):
    lasting, brief, revoked = (
        site.visitor("team"),
        site.visitor("team", seconds=60),
        site.visitor("team", "gone"),
    )
    (token,) = (each for each in site.rules.do(tokens.listing, None) if each.name == "gone")
    site.rules.do(tokens.revoke, site.rules.operator, token.id)
    assert (is_in(lasting), is_in(brief), is_in(revoked)) == (True, True, False)
    site.rules.pass_time(61)
    assert (is_in(lasting), is_in(brief)) == (True, False)
    site.rules.pass_time(sessions.SESSION_SECONDS)
    assert not is_in(lasting)


def test_a_link_signs_in_once_and_not_late(site):
    link, late, first, second = new_link(site), new_link(site), site.stranger(), site.stranger()
    first.head(link)
    assert (first.get(link).status_code, second.get(link).status_code) == (303, 401)
    site.rules.pass_time(sessions.LINK_SECONDS)
    assert (second.get(late).status_code, is_in(first), is_in(second)) == (401, True, False)


def test_a_links_code_is_no_cookie_and_a_cookie_is_no_link(site):
    visitor, guesser = site.visitor("team"), site.stranger()
    ((name, secret),) = visitor.cookies.items()
    assert guesser.get(f"/sign-in/{secret}").status_code == 401
    cookie = {"Cookie": f"{name}={new_link(site).rpartition('/')[2]}"}
    assert (guesser.get("/runs", headers=cookie).status_code, is_in(visitor)) == (303, True)


def test_a_link_that_another_site_led_to_needs_a_click(site):
    link, visitor = new_link(site), site.stranger()
    assert visitor.get(link, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 200
    assert not is_in(visitor)
    visitor.send_form("/sign-in", code=link.rpartition("/")[2])
    assert is_in(visitor)


def test_the_command_prints_a_link_with_its_tokens_rights(site):
    printed = proctor("dashboard", env={"PROCTOR_URL": site.url, "PROCTOR_TOKEN": site.token("reviewer")})
    assert site.stranger().get(printed.stdout.strip()).headers["Location"] == "/review"


def test_a_form_without_its_proof_or_from_elsewhere_does_nothing(site):
    operator, other = site.visitor("operator"), site.visitor("operator")
    attempts = [
        operator.post("/operations/drain", data={"worker": "node"}),
        operator.send_form("/operations/drain", worker="node", proof=other.proof()),
        operator.send_form("/operations/drain", worker="node", proof="é"),
        operator.send_form("/operations/drain", worker="node", headers={"Sec-Fetch-Site": "same-site"}),
        operator.send_form("/operations/drain", worker="node", headers={"Origin": "http://127.0.0.1:1"}),
        operator.send_form("/operations/drain", worker="node", headers={"Origin": "null"}),
        site.stranger().post("/sign-in", data={"token": site.token("team")}),
    ]
    assert [response.status_code for response in attempts] == [403] * len(attempts)
    site.rules.report_node()
    assert site.rules.do(workers.listing)[0].state == "serving"
    operator.send_form("/operations/drain", worker="node", headers={"Origin": site.url})
    assert site.rules.do(workers.listing)[0].state == "drained"


@pytest.mark.parametrize(
    ("kind", "body", "status"),
    [
        ("application/x-www-form-urlencoded", b"token=%ff", 400),
        ("application/x-www-form-urlencoded", b"token=%00", 400),
        ("application/x-www-form-urlencoded", b"a=1&" * 1000, 400),
        ("application/x-www-form-urlencoded", b"a" * (3 << 20), 413),
        ("multipart/form-data", b"", 400),
        ("multipart/form-data; boundary=b", b"--c\r\nbroken", 400),
    ],
    ids=range(6),
)
def test_a_malformed_form_is_refused_with_a_page(site, kind, body, status):
    response = site.stranger().post("/sign-in", content=body, headers={"Content-Type": kind})
    assert (response.status_code, response.headers["Content-Type"].partition(";")[0]) == (status, "text/html")


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_token_keeps_only_its_latest_sessions(rules, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_PER_TOKEN", 2)
    made = []
    for _ in range(3):
        made.append(rules.do(sessions.start, rules.operator))
        rules.pass_time(1)
    assert [rules.do(sessions.caller_of, secret) for secret in made] == [None, rules.operator, rules.operator]
    with refused("forbidden", "cannot sign in to the dashboard"):
        rules.do(sessions.link, rules.worker)
