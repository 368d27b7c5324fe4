"""An author makes an environment and a tool that uses it, all in the browser."""

from playwright.sync_api import expect

from tests.browsing import check_accessibility, expect_status, field, fill, follow, press, sign_in, submit
from tests.client import unique


def test_from_packages_to_a_call(page, in_process_server, api, index):
    name, tool = unique("data"), unique("version")
    index.add_wheel("browsed")
    index.may_send_files.clear()
    sign_in(page, in_process_server)
    follow(page, "Connections")
    follow(page, "Environments")
    follow(page, "New environment")
    fill(page, **{"Name": name, "Packages, one on each line": "# For tools.\n\nbrowsed>=1  # Why.\n"})
    submit(page, "Save and build")
    expect(page.get_by_label("Build log")).to_contain_text("Resolving")
    fill(page, Description="Typed during the build.")
    index.may_send_files.set()
    expect(page.get_by_label("Locked versions")).to_have_text("browsed==1.0")
    expect(field(page, "Description")).to_have_value("Typed during the build.")
    check_accessibility(page)

    page.goto(f"{in_process_server.url}/new-tool")
    code = 'import browsed\ndef f(name: str) -> str: return "v" + browsed.VERSION'
    fill(page, Name=tool, Code=f"{code}\nimport bs4")
    field(page, "Environment").select_option(name)
    expect(page.locator("main")).to_contain_text(
        f"bs4 is not in the environment {name}. Add the package beautifulsoup4"
    )
    expect(page.locator(".cm-lintRange-error")).to_have_text("import bs4")
    fill(page, Code=code)
    expect(page.locator("#check-result")).to_contain_text("inputSchema")
    press(page, "Run")
    expect(page.locator("#outcome")).to_contain_text("v1.0")
    submit(page, "Publish")
    expect_status(page, "Published version 1.")
    page.goto(f"{in_process_server.url}/calls/{api.call(tool, {'name': 'Ada'})['call_id']}")
    expect(page.locator("main")).to_contain_text(api.get(f"environments/{name}")["build"])

    follow(page, "Connections")
    follow(page, "Environments")
    follow(page, name)
    fill(page, **{"Packages, one on each line": "browsed\nmisspelt"})
    submit(page, "Save and build")
    expect(page.locator("#build .notice")).to_contain_text("misspelt was not found")
    expect(page.locator("#build")).to_contain_text("Calls go on using the working build.")
    expect(page.get_by_role("link", name=tool)).to_be_visible()
    check_accessibility(page)
