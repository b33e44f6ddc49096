"""The dashboard in headless Chromium. SCREENSHOTS names a folder in which to save what the tests see."""

import json
import os
import re
import subprocess
import tarfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import sign_in, start_chromium
from tests.support.deployments import API_KEY, D2PO
from tests.support.ledger import multiply
from tests.support.servers import wait_for
from tests.support.tiny import EXAMPLE_DATA, example_rows, pair, write_rows

SCRIPT = "<script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'>"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def service(deploy):
    with ExitStack() as stack:
        yield deploy("embedded", stack)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield start_chromium(playwright)


@pytest.fixture
def visit(browser, service):
    """Opens a page, and afterwards checks that it threw nothing, ran no data and asked no other host."""
    pages, faults = [], []

    def open_page(path, key=API_KEY, **options):
        pages.append(page := browser.new_page(base_url=service.url, viewport={"width": 1280, "height": 900}, **options))
        page.on("pageerror", faults.append)
        page.on("console", lambda line: faults.extend([line.text] * ("Content Security Policy" in line.text)))
        page.on("request", lambda sent: faults.extend([sent.url] * (service.url not in sent.url)))
        page.goto(f"/#{path}")
        sign_in(page, key)
        return page

    yield open_page
    for page in pages:
        assert page.evaluate("window.hacked") is None
        assert not re.search(r"\[object |\bundefined\b|\bNaN\b", page.inner_text("body"))
        assert page.locator("main script, main img[src=x]").count() == 0
        page.close()
    for job in service.client.jobs(status="running"):
        service.client.cancel(job.id)
    assert faults == []


def snap(page, name):
    expect(page.locator(".loading:visible")).to_have_count(0)
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(
            path=Path(folder, f"{name}.png"), full_page=True, clip={"x": 0, "y": 0, "width": 1280, "height": 1500}
        )


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


@pytest.fixture(scope="module")
def evaluation(service, tmp_path_factory):
    """The model's answers are the shorter, so the judge prefers them."""
    client, folder, prompts = service.client, tmp_path_factory.mktemp("answers"), [f"{SCRIPT} {n}?" for n in range(12)]
    ids = {
        name: client.upload_answers(
            write_rows(folder / name, [{"prompt": each, "output": text} for each in prompts])
        ).id
        for name, text in (("<b>tuned", "Ours."), ("untuned", f"Theirs. {SCRIPT}"))
    }
    dataset = client.upload(write_rows(folder / "prompts", [{"prompt": each} for each in prompts]), prompts_only=True)
    judged = {"judge": {"server": "likes-short"}, "prompts": dataset.id, "baseline": {"answers": ids["untuned"]}}
    return client.wait(client.submit({"kind": "evaluate", "answers": ids["<b>tuned"], "evaluation": judged}).id)


def test_a_wrong_key_an_empty_project_and_a_lost_service_each_say_so(visit, service, evaluation):
    page = visit("/jobs", "wrong")
    expect(page.get_by_role("alert")).to_contain_text("not valid")
    snap(page, "sign-in")
    sign_in(page, (team := service.team("newcomers", "read")).key.key)
    for name, text in (
        ("Datasets", "No datasets"),
        ("Models", "No model"),
        ("Leaderboards", "None yet"),
        ("Jobs", "No jobs"),
    ):
        page.get_by_role("link", name=name).click()
        expect(page.locator(".empty")).to_contain_text(text)
    expect(page.get_by_role("link", name="New job")).to_have_count(0)
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    snap(page, "offline")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_count(0)
    page.goto(f"/#/jobs/{evaluation.id}")
    expect(page.get_by_role("alert")).to_contain_text("There is no job")
    service.client.revoke_key(team.key.id)
    page.get_by_role("link", name="Queue").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_a_row_that_is_a_script_is_uploaded_previewed_reshaded_and_trained_on_as_text(visit, service, tiny, tmp_path):
    rows = [
        pair(SCRIPT, f"{SCRIPT} {'More words. ' * 30}", "No."),
        *example_rows(30),
        pair("q", "a", "a"),
        {"chosen": SCRIPT},
    ]
    page = visit("/new")
    page.get_by_label("or a new file").set_input_files(write_rows(tmp_path / "<i>pairs.jsonl", rows))
    press(page, "Upload")
    expect(page.get_by_role("alert")).to_contain_text("Line 33")
    page.get_by_label("Skip malformed rows").check()
    press(page, "Upload")
    expect(page.get_by_text("31 rows")).to_be_visible()
    page.get_by_label("Model").fill("/etc")
    press(page, "Preview")
    expect(page.get_by_role("alert")).to_contain_text("model: That folder")
    page.get_by_label("Model").fill(tiny.name)
    press(page, "Preview")
    expect(page.locator(".answer .text").first).to_contain_text(SCRIPT)
    tenth = page.locator(".token").nth(10)
    expect(tenth).to_have_attribute("title", f"weight {0.98**10:.4f}")
    shade = tenth.evaluate("token => getComputedStyle(token).backgroundColor")
    page.get_by_label("γ slider").fill("0.9")
    expect(tenth).to_have_attribute("title", f"weight {0.9**10:.4f}")
    expect(tenth).not_to_have_css("background-color", shade)
    expect(page.locator(".spared").first).to_be_visible()
    snap(page, "new")

    page.get_by_text("More settings").click()
    page.get_by_label("More settings").fill(
        json.dumps({"labels": {"note": SCRIPT}, "training": {"checkpoint_every": 2}})
    )
    press(page, "Submit")
    expect(page.locator(".title .badge")).to_have_text("succeeded")
    job = service.client.job(page.url.rpartition("/")[2])
    assert job.spec["objective"]["gamma"] == 0.9
    expect(page.locator("figure canvas")).to_have_count(6)
    for title, text in (
        ("Checkpoints", f"job:{job.id}@2"),
        ("Resolved spec", '"batch_size": 4'),
        ("Logs", "Phase: training"),
    ):
        page.get_by_text(title, exact=True).click()
        expect(page.locator("details[open]").last).to_contain_text(text)
    with page.expect_download() as download:
        press(page, "Download model")
    with tarfile.open(download.value.path()) as archive:
        assert "model.safetensors" in archive.getnames()

    service.client.preview(job.spec, samples=0)  # the newest has no tokens to show
    page.goto(f"/#/datasets/{job.spec['dataset']}")
    expect(page.locator("h1")).to_have_text("<i>pairs.jsonl")
    expect(page.locator(".notice").first).to_contain_text("Identical responses")
    expect(tenth).to_have_attribute("title", f"weight {0.98**10:.4f}")
    snap(page, "dataset")


def test_a_running_job_is_live_and_can_be_paused_resumed_and_cancelled_by_who_may_write(visit, service, spec_for):
    job = service.client.submit(spec_for(service, max_steps=10**5, learning_rate=1e-4))
    page, reader = visit("/queue"), visit(f"/jobs/{job.id}", service.team("default", "read").key.key)
    expect(page.locator(".progress")).to_contain_text(re.compile(r"training [\d,]+ of 100,000, .* left"))
    expect(page.get_by_text("CPU only")).to_be_visible()
    snap(page, "queue")
    expect(reader.locator("figure canvas")).to_have_count(6)
    expect(reader.get_by_role("button", name="Pause")).to_have_count(0)
    reader.goto("/#/nowhere")
    page.get_by_title(job.id).first.click()
    curve = page.locator("figure canvas").first
    drawn = curve.evaluate("canvas => canvas.toDataURL()")
    wait_for(lambda: curve.evaluate("canvas => canvas.toDataURL()") != drawn, "the curve to grow")
    snap(page, "running")
    page.on("dialog", lambda question: question.accept())
    for action, status in (("Pause", "paused"), ("Resume", "running"), ("Cancel", "cancelled")):
        press(page, action)
        expect(page.locator(".title .badge")).to_have_text(status)


def test_a_sweep_shows_its_table_figure_and_tournament_and_its_runs_overlaid(visit, service, spec_for):
    judged = {"judge": {"server": "likes-short"}, "max_new_tokens": 6}
    spec = spec_for(service, max_steps=12) | {
        "kind": "sweep",
        "grid": {"objective.gamma": [0.5, 0.9]},
        "tournament": judged,
    }
    page = visit(f"/jobs/{service.client.submit(spec).id}", color_scheme="dark")
    expect(page.locator(".title .badge")).to_have_text("succeeded", timeout=180_000)
    expect(page.get_by_role("cell", name="gamma = 0.5")).to_be_visible()
    wait_for(lambda: page.get_by_alt_text("scores.png").evaluate("image => image.naturalWidth"), "the figure")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 20, 24)"
    snap(page, "sweep")
    page.get_by_role("link", name="All under this judge").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("link", name="Jobs").click()
    page.get_by_label("Kind").select_option("train")
    expect(page.locator("tbody tr").first).to_contain_text("γ = 0.9")
    for row in (0, 1):
        page.get_by_role("checkbox").nth(row).check()
    snap(page, "jobs")
    press(page, "Compare")
    expect(page.get_by_role("columnheader")).to_have_text(["Job", "Status", "Held-out accuracy", "objective.gamma"])
    expect(page.locator("figure canvas")).to_have_count(6)
    snap(page, "compare")


def test_blind_review_hides_the_names_takes_keys_and_exports_the_votes(visit, service, evaluation):
    page = visit(f"/review/{evaluation.id}")

    def vote(done, prefers):
        expect(page.locator(".progress")).to_have_text(f"{done} of 12 reviewed")
        assert "tuned" not in page.content()
        is_left = page.locator(".answer .text").first.inner_text() == "Ours."
        page.keyboard.press("t" if prefers is None else "ArrowLeft" if is_left == (prefers == "ours") else "ArrowRight")

    vote(0, "theirs")
    expect(page.locator(".progress")).to_have_text("1 of 12 reviewed")
    snap(page, "review")
    page.keyboard.press("b")
    for done, prefers in enumerate(["ours"] * 8 + [None] * 2 + ["theirs"] * 2):
        vote(done, prefers)
    expect(page.get_by_text("reviewed every pair")).to_be_visible()
    page.get_by_role("link", name="see the result").click()
    expect(page.get_by_text("75.0% (46.8% to 91.1%)")).to_be_visible()
    expect(page.locator(".reasons").first).to_contain_text("One answer says 'Theirs. <script>")
    snap(page, "evaluation")
    review = service.client.review(evaluation.id)
    assert (review.agreement.rate, review.agreement_without_ties.rate, review.judges_win_rate) == (8 / 12, 0.8, 1)
    press(page, "Export votes as a dataset")
    expect(page.locator(".title .badge")).to_have_text("ready")
    chosen = [row.responses[0]["content"] for row in service.client.rows(page.url.rpartition("/")[2])]
    assert (len(chosen), chosen.count("Ours.")) == (10, 8)


def test_each_reviewer_gets_an_order_and_sides_of_their_own(service, evaluation):
    pairs = [service.client.next_to_review(evaluation.id, reviewer=f"person {n}").pair for n in range(40)]
    assert len({each.item for each in pairs}) > 4
    assert 5 < sum(each.left == "Ours." for each in pairs) < 35
    before = service.client.review(evaluation.id)
    command = [D2PO, "review", evaluation.id, "--vote", "--reviewer", "at a terminal"]
    run = subprocess.run(
        command, env=service.environment, cwd=service.folder, input=b"t\nx\nt\nq\n", capture_output=True
    )
    assert f"{before.ties + 2} ties".encode() in run.stdout


def test_identical_answers_tie_whichever_is_picked(service, evaluation):
    client, same = service.client, evaluation.spec["evaluation"]["baseline"]["answers"]
    job = client.wait(client.submit(evaluation.spec | {"answers": same}).id)
    for item, choice in enumerate(("left", "right", "tie")):
        client.vote(job.id, item, choice)
    assert (client.review(job.id).ties, client.review(job.id).win_rate.rate) == (3, 0.5)


def test_ten_thousand_jobs_and_a_hundred_thousand_steps_are_shown_a_part_at_a_time(visit, service, spec_for):
    team = service.team("large")
    job = team.wait(team.submit(spec_for(service, max_steps=2) | {"dataset": team.upload(EXAMPLE_DATA).id}).id)
    multiply(service.store(), job.id, jobs=10_000, steps=100_000)
    steps = [each.step for each in team.metrics(job.id, points=1000)]
    assert (steps[0], steps[-1], 500 <= len(steps) <= 1000, 25 in steps) == (1, 100_000, True, True)
    page = visit("/jobs", team.key.key)
    expect(page.locator("tbody tr")).to_have_count(50)
    press(page, "Next")
    expect(page.get_by_role("button", name="Previous")).to_be_visible()
    page.goto(f"/#/jobs/{job.id}")
    expect(page.get_by_text("An even sample of the 100,000 updates")).to_be_visible()
    expect(page.locator("figure canvas")).to_have_count(6)
