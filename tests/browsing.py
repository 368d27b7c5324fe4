"""Helpers for tests of the admin pages, with a browser or without."""

import html
import re

import httpx2
from playwright.sync_api import expect

from tests.servers import PASSWORD, ROOT

_AXE = (ROOT / "tests/vendor/axe.js").read_text()


class PageClient(httpx2.Client):
    """Requests pages without a browser. With a name, it signs in as that person first."""

    def __init__(self, server, name=None):
        super().__init__(base_url=server.url, trust_env=False, timeout=90)
        self.name = name
        self.get("/sign-in")
        if name:
            assert (
                self.send_form("POST", "/sign-in", {"username": name, "password": PASSWORD}).status_code
                == 302
            )

    def send_form(self, method, path, form=None):
        token = next(value for name, value in self.cookies.items() if "csrf" in name)
        return self.request(method, path, data=form, headers={"X-CSRFToken": token, "Accept": "text/html"})

    def read(self, path):
        """Returns the words of a page's content."""
        page = self.get(path)
        assert page.status_code == 200, page.text
        return words_of(page)

    def links(self, path):
        """Returns the text and the address of each link in a page's content."""
        found = re.findall(
            r'<a [^>]*href="([^"]*)"[^>]*>(.*?)</a>', _content_of(self.get(path).text), re.DOTALL
        )
        return [(_without_tags(text), html.unescape(address)) for address, text in found]


def _content_of(text):
    return text.partition("<main")[2].partition(">")[2] or text


def _without_tags(text):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", text)).split())


def words_of(response):
    return _without_tags(_content_of(response.text))


def hidden_fields(response, form_action=""):
    """Returns the hidden fields of the last form on a page that holds this text."""
    form = [
        each
        for each in re.findall(r"<form.*?</form>", _content_of(response.text), re.DOTALL)
        if form_action in each
    ][-1]
    return {
        name: html.unescape(value)
        for name, value in re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form)
    }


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
    assert not found, [page.url, *((each["id"], each["nodes"][0]["html"]) for each in found)]
