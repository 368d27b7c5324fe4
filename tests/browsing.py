"""Helpers for tests of the admin pages, with a browser or without."""

import httpx2
from playwright.sync_api import expect

from tests.servers import PASSWORD, ROOT

_AXE = (ROOT / "tests/vendor/axe.js").read_text()


class PageClient(httpx2.Client):
    """Requests pages without a browser. With a name, it signs in as that person first."""

    def __init__(self, server, name=None):
        super().__init__(base_url=server.url, trust_env=False, timeout=90)
        self.get("/sign-in")
        if name:
            assert (
                self.send_form("POST", "/sign-in", {"username": name, "password": PASSWORD}).status_code
                == 302
            )

    def send_form(self, method, path, form=None):
        token = next(value for name, value in self.cookies.items() if "csrf" in name)
        return self.request(method, path, data=form, headers={"X-CSRFToken": token, "Accept": "text/html"})


def sign_in(page, server, name="admin", password=PASSWORD):
    page.goto(server.url)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    press(page, "Sign in")


def press(page, button):
    page.get_by_role("button", name=button, exact=True).click()


def submit(page, button):
    """Presses a button, and waits for the page that it leads to."""
    with page.expect_navigation():
        press(page, button)


def follow(page, link):
    with page.expect_navigation():
        page.get_by_role("link", name=link, exact=True).first.click()


def field(page, label):
    return page.get_by_label(label, exact=True).filter(visible=True)


def fill(page, **fields):
    """Fills in fields by their labels, in which an underscore stands for a space."""
    for label, text in fields.items():
        control = field(page, label.replace("_", " "))
        if control.get_attribute("contenteditable"):
            # This is CodeMirror, which replaces its text only if it sees the selection being made.
            control.press("Control+a")
            if text:
                page.keyboard.insert_text(text)
            else:
                page.keyboard.press("Delete")
        else:
            control.fill(text)


def set_arguments(page, text):
    press(page, "JSON")
    fill(page, Arguments=text)


def expect_status(page, text):
    expect(page.get_by_role("status")).to_have_text(text)


def check_accessibility(page):
    page.evaluate(_AXE)
    found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == [], page.url
