"""Each screen's main task, in Chromium."""

import gzip

from playwright.sync_api import expect

from mailfilter.services.access import open_access
from mailfilter.services.lists import list_entries
from tests.harness.samples import SAMPLE_SPAM, build_message, generate_words, write_corpus

SCREENS = (
    "/",
    "/history",
    "/quarantine",
    "/review",
    "/review/suspects",
    "/lists",
    "/policy",
    "/thresholds",
    "/models",
    "/check",
)
FIND_UNLABELLED_CONTROLS = """
    [...document.querySelectorAll("input:not([type=hidden]), select, textarea, button:not([hidden]), a")]
    .filter(each => !(each.labels?.length || each.ariaLabel || each.matches("button, a") && each.textContent.trim()))
    .map(each => each.outerHTML)"""


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def list_subjects(page):
    return page.locator(".messages td.subject a")


def read_lists(console, scope):
    with open_access(console.config, scope) as access:
        return {(entry.scope, entry.kind, entry.entry) for entry in list_entries(access)}


def test_overview_shows_traffic_and_findings(console, domain):
    for score in (0.0, 0.0, 9.0):
        console.traffic.add_message(to=[f"kim@{domain}"], score=score, age_days=1)
    page = console.log_in(path="/")
    expect(page.get_by_role("row", name=domain).get_by_role("cell")).to_have_text([domain, "3", "1", "0", "0"])
    expect(page.locator("#health")).to_contain_text("Fix:")
    page = console.log_in(domain, "/")
    expect(page.get_by_role("img", name="2 not spam, 0 unsure, 1 spam")).to_be_visible()
    expect(page.locator("#health")).to_have_count(0)
    page.get_by_role("link", name="Spam 1").click()
    expect(list_subjects(page)).to_have_count(1)


def test_history_keeps_search_and_paging_in_the_url(console, domain):
    for number in range(52):
        console.traffic.add_message(
            f"Invoice {number}", to=[f"kim@{domain}"], synchronize=False, queue_id=f"QUEUE{number}"
        )
    console.traffic.add_message("Other", to=[f"kim@{domain}"])
    page = console.log_in(path="/history")
    for key, text in (("/", "shop"), ("Tab", domain), ("Tab", "invoice")):
        page.keyboard.press(key)
        page.keyboard.type(text)
    page.keyboard.press("Enter")
    page.wait_for_url("**/history?from=shop*")
    expect(list_subjects(page)).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(list_subjects(page)).to_have_text(["Invoice 1", "Invoice 0"])
    page.reload()
    expect(page.get_by_label("Subject")).to_have_value("invoice")
    expect(list_subjects(page)).to_have_count(2)
    page.get_by_label("Message ID or queue ID").fill("QUEUE7")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Invoice 7")
    for query in ("since=soon", "before=nan", "verdict=maybe"):
        assert page.goto(f"/history?{query}").status == 400
        expect(page.get_by_role("alert")).to_contain_text(query.partition("=")[2])


def test_message_page_explains_and_acts(console, domain):
    recipient = f"kim@{domain}"
    entry_id = console.traffic.hold_message(to=[recipient], is_authenticated=True, description="The lottery wording")
    page = console.log_in(path=f"/history/{entry_id}")
    expect(page.get_by_role("row", name="The lottery wording")).to_contain_text("+12.0")
    expect(page.locator(".contributions rect.spam")).to_be_visible()
    expect(page.locator("main")).to_contain_text("DKIM pass shop.example")
    for button, expected in (
        ("This is spam", "Confirmed as spam"),
        ("This is not spam", "Corrected to not spam"),
        ("Block sender", f"Blocked news@shop.example for {recipient}"),
        ("Allow sender", f"Allowed news@shop.example for {recipient}"),
        ("Release", "Held in quarantine, then released"),
    ):
        click_button(page, button)
        expect(page.locator("main")).to_contain_text(expected)
    assert read_lists(console, domain) == {(recipient, "allow", "news@shop.example")}
    assert len(console.sink.deliveries) == 1
    actions = [event["action"] for event in console.deployment.read_events("audit")]
    assert actions[-5:] == ["spam", "ham", "block", "allow", "release"]


def test_correction_without_kept_text_is_counted_and_says_so(console, domain):
    page = console.log_in(domain, f"/history/{console.traffic.add_message('Offer', to=[f'kim@{domain}'])}")
    click_button(page, "This is spam")
    expect(page.get_by_role("status")).to_contain_text("cannot learn")
    page.goto("/history?verdict=missed")
    expect(list_subjects(page)).to_have_text(["Offer"])


def test_quarantine_acts_on_a_selection(console, domain):
    for number in range(5):
        console.traffic.hold_message(f"Held {number}", to=[f"kim@{domain}"], is_authenticated=True)
    page = console.log_in(f"kim@{domain}", "/quarantine")
    expect(page.get_by_role("button", name="Release", exact=True)).to_be_disabled()
    page.get_by_label("Select Held 4").click()
    page.keyboard.press("Enter")
    page.get_by_label("Select Held 3").click(modifiers=["Shift"])
    click_button(page, "Release")
    expect(page.get_by_role("status")).to_have_text("Released 2 messages.")
    page.get_by_label("Select Held 2").check()
    click_button(page, "Release, learn and allow")
    expect(list_subjects(page)).to_have_text(["Held 1", "Held 0"])
    assert read_lists(console, domain) == {(f"kim@{domain}", "allow", "news@shop.example")}
    page.get_by_label("Select all messages").check()
    click_button(page, "Delete")
    click_button(page, "Delete for good")
    expect(page.get_by_role("heading", name="Nothing is held")).to_be_visible()
    assert len(console.sink.deliveries) == 3


def test_quarantine_works_without_javascript(console, domain):
    console.traffic.hold_message("Held", to=[f"kim@{domain}"])
    page = console.log_in(domain, "/quarantine", java_script_enabled=False)
    page.get_by_label("Select Held").check()
    click_button(page, "Release")
    expect(page.get_by_role("status")).to_have_text("Released 1 message.")


def test_review_by_keyboard_with_undo(console, domain):
    for subject, probability in (("Second", 0.3), ("First", 0.55), ("Third", 0.9)):
        console.traffic.add_message(subject, to=[f"kim@{domain}"], score=4.0, probability=probability)
    page = console.log_in(domain, "/review")
    expect(page.locator(".message-heading h2")).to_have_text("First")
    for key, subject in (("n", "Second"), ("s", "Third"), ("u", "Second"), ("p", "First"), ("h", "Second")):
        with page.expect_navigation():
            page.keyboard.press(key)
        expect(page.locator(".message-heading h2")).to_have_text(subject)
    assert console.deployment.get_status()["store"]["lessons_by_user"][f"@{domain}"] == 1


def test_lists_and_effective_policy(console):
    page = console.log_in(path="/lists")
    page.get_by_label("List", exact=True).select_option("block")
    page.get_by_label("Sender", exact=True).fill("a*b@bad.example")
    page.get_by_label("For recipient or domain").fill("Strict.example")
    click_button(page, "Add")
    expect(page.get_by_role("alert")).to_contain_text("wildcards")
    page.get_by_label("Sender", exact=True).fill("*@Bad.example")
    click_button(page, "Add")
    click_button(page, "Remove bad.example for strict.example")
    expect(page.get_by_role("status")).to_contain_text("Removed")
    assert read_lists(console, "strict.example") == set()
    click_button(page, "Undo")
    expect(page.get_by_role("status")).to_contain_text("Added")
    page.get_by_role("link", name="Effective policy", exact=True).click()
    page.get_by_label("Recipient").fill("Kim@strict.example")
    click_button(page, "Show policy")
    expect(page.get_by_role("row", name="Mark as spam from")).to_contain_text(
        "4.0 points policy.overrides: strict.example"
    )
    expect(page.get_by_role("row", name="bad.example")).to_contain_text("Block")


def test_slider_lists_the_verdicts_that_would_change(console, domain):
    for score in (3.9, 4.6, 5.2, 8.0):
        console.traffic.add_message(f"Score {score}", to=[f"kim@{domain}"], score=score)
    page = console.log_in(path=f"/thresholds?domain={domain}")
    page.get_by_label("Spam threshold").press("ArrowLeft")
    expect(list_subjects(page)).to_have_text(["Score 4.6"])
    page.get_by_label("Spam threshold").fill("8.5")
    expect(list_subjects(page)).to_have_text(["Score 8.0", "Score 5.2"])
    assert page.locator("pre").text_content() == f"policy:\n  overrides:\n    {domain}:\n      spam_score: 8.5"
    assert "score=8.5" in page.url


def test_training_screens_review_suspects_check_and_roll_back(console, tmp_path):
    console.deployment.train_corpus(write_corpus(tmp_path / "first", 30, 30))
    (tmp_path / "second").mkdir()
    suspect = build_message(generate_words("spam", "suspect"), "Flagged", extra="X-Spam-Flag: YES\n", tag="suspect")
    (tmp_path / "second" / "suspect.eml").write_bytes(suspect)
    (tmp_path / "second" / "good.eml").write_bytes(build_message(generate_words("ham", "extra"), tag="extra"))
    console.deployment.run_command("train", "--ham", tmp_path / "second")

    page = console.log_in(path="/review/suspects")
    for key, text in (("s", "Nothing to review"), ("u", "Flagged")):
        with page.expect_navigation():
            page.keyboard.press(key)
        expect(page.locator("main")).to_contain_text(text)

    page.goto("/check")
    page.get_by_label("Paste").fill(SAMPLE_SPAM.decode())
    click_button(page, "Check")
    expect(page.locator(".message-heading .badge")).to_have_text("Spam")
    heading = page.get_by_role("heading", name="Why it scored").text_content()
    page.goto("/check")
    for data, expected in ((SAMPLE_SPAM.decode().encode("utf-16"), heading), (gzip.compress(SAMPLE_SPAM), "got: gzip")):
        page.get_by_label("upload").set_input_files({"name": "a.eml", "mimeType": "message/rfc822", "buffer": data})
        click_button(page, "Check")
        expect(page.locator("main")).to_contain_text(expected)

    page.goto("/models")
    page.get_by_role("row", name="Train").last.get_by_role("button", name="Roll back to").click()
    click_button(page, "Roll back now")
    expect(page.locator("#models")).to_contain_text("removed 2 labels")
    expect(page.get_by_role("row", name="Train").first).to_contain_text("Undone")


def test_every_screen_has_labelled_controls_and_fits_a_phone(console, domain):
    console.traffic.add_message("w" * 300, to=[f"{'k' * 60}@{domain}"], score=4.0)
    entry_id = console.traffic.hold_message("w" * 300, f"{'a' * 60}@shop.example", [f"kim@{domain}"])
    page = console.log_in(viewport={"width": 360, "height": 700})
    for path in (*SCREENS, f"/history/{entry_id}"):
        assert page.goto(path).ok
        assert page.evaluate(FIND_UNLABELLED_CONTROLS) == [], path
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
