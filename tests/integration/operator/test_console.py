from subprocess import PIPE

import pytest
import urllib3

from sendledger import console
from sendledger.web.loopback import serving
from tests.browser import browser  # noqa: F401

MARKUP = "<img src=x onerror=\"document.title='ran'\">{{heading}}"


@pytest.fixture
def url(app):
    with serving(console.build(app.database("support"), inbox=lambda: app.mail)) as base:
        yield base


@pytest.fixture
def page(browser):  # noqa: F811
    """With JavaScript on, so that any which slipped through would run."""
    with browser.new_context() as context:
        context.set_default_timeout(15_000)
        yield context.new_page()


def test_from_the_overview_to_a_timeline_and_a_case(app, url, page, hear):
    app.enqueue_many(30)
    app.enqueue(MARKUP, recipients=[f"member:{MARKUP}"], tenant=MARKUP)
    app.sql(
        "select sendledger.request_email_verification('v', 'verified:ana@example.com', labels => %s)",
        '{"unit": "<b>4"}',
    )
    app.drain()
    hear(next(mail for mail in app.mail if mail.to == "ana@example.com"), "bounced")

    page.goto(url)
    totals = ["Sent 30", "Bounced or reported 1", "Failed or expired 1", "Suppressed or cancelled 0", "Unfinished 0"]
    for period in ("Hour", "Month", "Day"):
        page.get_by_role("link", name=period, exact=True).click()
        assert page.locator(".legend li").all_inner_texts() == totals
        assert page.locator(".bar .good").last.bounding_box()["height"] > 1
    page.get_by_role("link", name=f"member:{MARKUP}").click()
    assert "The directory has no member with this id." in page.inner_text("main")
    assert page.locator("img").count() == 0

    page.get_by_role("searchbox").fill("User7@example.com")
    page.keyboard.press("Enter")
    page.get_by_role("heading", name="note to verified:user7@example.com").wait_for()

    page.get_by_role("link", name="Mail", exact=True).click()
    assert page.locator("tbody tr").count() == 25
    page.get_by_role("link", name="Older").click()
    assert page.locator("tbody tr").count() == 7

    page.get_by_role("link", name="Cases").click()
    assert "unit: <b>4" in page.inner_text("tbody")
    page.get_by_role("link", name="verified:ana@example.com").click()
    assert "A support case was opened." in page.inner_text(".timeline")


def test_inbox_names_the_real_recipient_and_keeps_html_in_a_sandbox(app, url, page, operator):
    app.configure(env="development")
    operator("restamp", "--yes")
    asked = []
    with serving(
        lambda request: asked.append(request.path) or console.build(app.database("support"))(request)
    ) as other:
        html = '<p id="p">quiet</p><script>p.innerText = "ran"</script>'
        html += f'<img src="{other}/pixel"><a href="{other}/cases">Go</a>'
        app.template("rich", text=f"{{{{n}}}} Open {other}/mail?a=1&b=2.", html=html)
        app.enqueue(template="rich", data={"n": MARKUP})
        app.drain()

        page.goto(f"{url}/inbox")
        assert "verified:ana@example.com redirected" in page.inner_text("tbody")
        page.get_by_role("link", name=f"Note {MARKUP}").click()

        assert page.inner_text("pre").startswith(MARKUP)
        assert page.get_attribute("pre a", "href") == f"{other}/mail?a=1&b=2"
        mail = page.frame_locator("iframe")
        assert (mail.locator("#p").inner_text(), asked) == ("quiet", [])
        with page.context.expect_page() as opened:
            mail.get_by_role("link").click()
        opened.value.get_by_role("heading", name="Support cases").wait_for()

        page.goto(url + page.get_attribute("iframe", "src"))
        assert page.inner_text("#p") == "quiet"
        assert page.evaluate("origin") == "null"


def test_chart_says_when_it_has_not_counted_everything(app):
    app.enqueue_many(5)
    outcomes = app.database("support").call("outcomes_over_time", "1 hour", 24, 3)
    assert sum(counted["count"] for counted in outcomes["counts"]) == 3
    assert outcomes["counted_from"]


def test_it_only_reads_and_only_for_this_machine(app, url):
    def status(path, method="GET", **headers):
        return urllib3.request(method, url + path, headers=headers, retries=False).status

    assert [status(path) for path in ("/", "/mail", "/cases", "/cases?closed", "/inbox", "/search?q=+")] == [200] * 6
    assert status("/", Host="rebound.example") == status("/inbox", Origin="https://other.example") == 403
    assert status("/", "POST") == 405
    for path in ("/nope", "/?period=x", "/mail?before=x", "/receipts/x", "/inbox/x", "/inbox/x/html", "/search?q=x"):
        assert status(path) == 404, path
    assert status("/search?q=%00") == status("/search?q=" + "x" * 2000) == 400


def test_command_serves_it_without_an_inbox(app):
    app.configure(database_url=app.login_url("support"))
    with app.process("console", "--port", "0", stdout=PIPE) as running:
        base = running.stdout.readline().split()[-1]
        assert b"No mail has been queued." in urllib3.request("GET", base).data
        assert urllib3.request("GET", f"{base}/inbox").status == 404
