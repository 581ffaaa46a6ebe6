"""The dashboard in a real Chromium."""

import re
import uuid

from playwright.sync_api import expect

from mlproctor import Client
from mlproctor_controller.reviews import records
from tests.gateway.dashboard.visiting import sign_in
from tests.gateway.dashboard.world import HOSTILE
from tests.support.service import Service, proctor
from tests.support.tasks import submission


def test_the_link_that_serve_prints_signs_in_to_watch_a_live_run_finish(page, tmp_path):
    with Service(tmp_path, starter_tasks=False) as service:
        link = re.search(
            r"http\S+/sign-in/\S+", service.process.stdout.readline() + service.process.stdout.readline()
        )
        page.goto(link[0])
        expect(page.get_by_role("heading", name="No run has begun yet")).to_be_visible()
        run = Client(service.url, service.token).begin(service.new_task(), model=HOSTILE)
        job = run.job(["sh", "-c", f"echo {(word := uuid.uuid4().hex)} | tr a-f A-F; sleep 600"])
        page.get_by_role("link", name=run.id[:12]).click()
        page.wait_for_url(f"**/runs/{run.id}")
        page.evaluate("window.neverReloaded = true")
        expect(page.get_by_role("log")).to_contain_text(word.upper())
        expect(page.get_by_role("heading", level=1)).to_contain_text("active")

        page.get_by_role("link", name="Job 1").last.focus()
        job.cancel()
        for error in (15.5, 10.5):
            run.write("submission.csv", submission(error))
            run.evaluate().wait()
        run.finish()
        expect(page.get_by_role("heading", level=1)).to_contain_text("ok")
        expect(page.locator(".stat").first).to_contain_text("25.0")
        expect(page.locator("svg .submission")).to_have_count(2)
        expect(page.get_by_role("link", name="Job 1").last).to_be_focused()
        expect(page.locator("#refreshing")).to_be_hidden()
        assert page.evaluate("window.neverReloaded")


def test_a_leaderboard_number_leads_to_a_receipt_that_downloads_and_verifies(page, site, world, tmp_path):
    page.goto(site.url)
    page.get_by_role("link", name="56.2").first.click()
    page.get_by_role("link", name=world.public_run[:12]).click()
    expect(page.get_by_role("status")).to_contain_text("The receipt verifies")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the receipt").click()
    download.value.save_as(file := tmp_path / download.value.suggested_filename)
    assert "56.25" in proctor("verify", file, "--key", site.rules.vkeys()[0]).stdout

    file.write_text(file.read_text().replace('"56.25"', '"96.25"'))
    page.get_by_role("link", name="Audit").click()
    page.get_by_label("File").set_input_files(file)
    page.get_by_role("button", name="Check it").click()
    expect(page.get_by_role("alert")).to_have_text("It does not verify.")


def test_a_reviewer_signs_in_and_submits_a_review_by_keyboard(page, site, world):
    sign_in(page, f"{site.url}/review/{world.manuscript}", site.token("reviewer", "rita"))
    expect(page.get_by_role("document", name="text")).to_contain_text("Depth helps")
    page.get_by_role("radio").first.focus()
    for _ in range(6):
        for key in ("ArrowRight", "ArrowRight", "Tab"):
            page.keyboard.press(key)
    page.keyboard.type("Sound.\nBut thin: é")
    for key in ("Tab", "Tab", "Tab", "Tab", "Space", "Tab", "ArrowRight", "Tab", "7", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_contain_text("Your review is in the log")
    (stored,) = site.rules.do(records.reviews_of, world.manuscript)
    review = stored.review
    assert (stored.reviewer, set(review.scores.values()), review.summary) == (
        "rita",
        {3},
        "Sound.\nBut thin: é",
    )
    assert (review.decision, review.unsupported_claims, review.minutes) == ("reject", False, 7)


def test_the_theme_follows_the_system_until_it_is_switched(page, site):
    dark, light = "rgb(14, 17, 23)", "rgb(245, 246, 249)"
    page.emulate_media(color_scheme="dark")
    page.goto(site.url)
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_role("button", name="Light").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_the_static_site_works_from_a_folder(page, site, world, tmp_path):
    proctor(
        "leaderboard",
        "--site",
        tmp_path,
        env={"PROCTOR_URL": site.url, "PROCTOR_TOKEN": site.token("operator")},
    )
    page.goto((tmp_path / "index.html").as_uri())
    page.get_by_role("link", name="56.2").last.click()
    page.get_by_role("link", name=world.public_run[:12]).click()
    expect(page.get_by_role("status")).to_have_css("border-radius", "10px")
