"""The playground shows what really became of each message."""

import threading

import pytest
from playwright.sync_api import expect

from tests.browsing import check_accessibility, fill, press, sign_in
from tests.upstream import reply, reply_when_set
from tests.waiting import wait_for


@pytest.fixture
def chat(page, default_server):
    def open_with(connection):
        sign_in(page, default_server)
        page.goto(f"{default_server.url}/playground")
        page.get_by_label("Model").select_option(connection)

    return open_with


def say(page, text):
    fill(page, Message=text)
    press(page, "Send")


def test_a_chat_keeps_its_indentation_and_survives_a_reload(page, chat, api, provider):
    code = "  if x:\n      y"
    provider.says([("add", {"a": 1, "b": 2})], f"Three.\n{code}", [("add", {"a": 1, "b": 2})], "Still three.")
    chat(provider.connect(api))
    say(page, code)
    expect(page.locator(".answer")).to_have_count(1)
    record = page.get_by_role("link", name="Its record").get_attribute("href")
    page.reload()
    assert page.locator(".user-message").inner_text() == code
    assert page.locator(".answer").inner_text() == f"Three.\n{code}"
    expect(page.locator(".step summary")).to_contain_text("add ok")
    check_accessibility(page)

    say(page, "Again?")
    expect(page.locator(".step").last).to_contain_text("Reused")
    assert page.locator(".step a").last.get_attribute("href") == record


def test_a_message_that_no_model_took_is_marked_and_can_be_retried(page, chat, api, upstream):
    error_page = b"<html><head><title>Bad Gateway</title></head><body><h1>502</h1></body></html>"
    upstream.answers(reply(502, error_page, Content_Type="text/html"))
    chat(
        api.connection(
            "llm", upstream.url, provider="openai-chat", model="m", api_key="k", allow_private=True
        )
    )
    say(page, "Hello?")
    expect(page.locator(".unsent")).to_contain_text("Not sent")
    expect(page.locator(".unsent")).to_contain_text("answered HTTP 502: Bad Gateway")
    answer = {"choices": [{"message": {"role": "assistant", "content": "Hello."}, "finish_reason": "stop"}]}
    upstream.answers(reply(body=answer))
    press(page, "Retry")
    expect(page.locator(".answer")).to_have_text("Hello.")
    expect(page.locator(".user-message")).to_have_text(["Hello?"])


def test_stop_ends_a_run_and_shows_what_it_had_done(page, chat, api, provider, upstream):
    gate = threading.Event()
    upstream.answers(reply_when_set(gate))
    spec = {"connection": api.connection("http", upstream.url), "method": "GET", "path": "/"}
    slow = api.define("http", spec, timeout_seconds=300)["name"]
    provider.says([(slow, {})], "Never said.")
    chat(provider.connect(api))
    say(page, "Wait.")
    wait_for(lambda: upstream.requests, "the call")
    press(page, "Stop")
    expect(page.locator("#chat")).to_contain_text("You stopped it.")
    gate.set()
    expect(page.locator(".step summary .badge")).to_have_text("cancelled")
    assert len(provider.requests) == 1
