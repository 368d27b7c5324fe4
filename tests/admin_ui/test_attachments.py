"""Previews of attachments in Chromium, in which nothing of a file may run."""

from pathlib import Path

from playwright.sync_api import expect

from tests.browsing import check_accessibility, fill, press, sign_in
from tests.executor.pipeline.test_attachments import PNG

SCRIPT = "window.ran = top.ran = true"
SVG = f'<svg xmlns="http://www.w3.org/2000/svg" onload="{SCRIPT}"><script>{SCRIPT}</script></svg>'
HTML = f'</pre><img src="x" onerror="{SCRIPT}"><script>{SCRIPT}</script>'
HOSTILE_NAME = f'"><img src=x onerror="{SCRIPT}">.html'
CODE = f"""
from toolcrib import File, Image

def f(scan: File | None = None):
    if scan:
        return scan
    return [Image({PNG!r}), Image({SVG!r}, "image/svg+xml"), File({HTML!r}, {HOSTILE_NAME!r}), File(b"RIFF", None, "audio/wav")]
"""


def check_previews(page):
    previews = page.locator(".attachments")
    expect(previews.locator("img")).to_have_js_property("naturalWidth", 1)
    expect(previews.locator("pre")).to_have_text([SVG, HTML])
    expect(previews.locator("bdi")).to_have_text(HOSTILE_NAME)
    expect(previews.locator("audio")).to_have_count(1)
    expect(previews.locator("script, svg, iframe, object, embed")).to_have_count(0)
    for position, content in ((1, SVG), (2, HTML)):
        link = previews.get_by_role("link").nth(position)
        assert link.get_attribute("href").startswith("data:application/octet-stream;")
        with page.expect_download() as download:
            link.click()
        assert Path(download.value.path()).read_text() == content
    assert page.evaluate("window.ran") is None


def test_the_console_and_the_playground_show_files_and_run_none(page, default_server, api, provider):
    role = api.role()
    name = api.tool(CODE, roles=[role])
    connection = provider.connect(api)
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/tools/{name}/edit")
    press(page, "Run")
    check_previews(page)

    page.get_by_label("Choose a file for scan").set_input_files(
        {"name": "a.txt", "mimeType": "text/plain", "buffer": b"Hello."}
    )
    expect(page.get_by_role("textbox", name="scan")).to_have_value(
        '{"name":"a.txt","media_type":"text/plain","data":"SGVsbG8u"}'
    )
    press(page, "Run")
    expect(page.locator(".attachments pre")).to_have_text(["Hello."])

    provider.says([(name, {})], "Done.")
    page.goto(f"{default_server.url}/playground")
    page.get_by_label("Model").select_option(connection)
    page.get_by_label("As the role").select_option(role)
    fill(page, Message="Draw.")
    page.keyboard.press("Enter")
    check_previews(page)
    check_accessibility(page)

    page.goto(default_server.url + page.get_by_role("link", name="Its record").get_attribute("href"))
    expect(page.get_by_text("The log keeps only its SHA-256")).to_have_count(4)
