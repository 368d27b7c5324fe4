"""Setting up OAuth in the browser, from an OpenAPI document to a working connection."""

import json

from playwright.sync_api import expect

from tests.administration.openapi.test_security import flow, shop
from tests.browsing import check_accessibility, expect_status, field, fill, press, sign_in, submit
from tests.oauth_provider import CLIENT_SECRET


def test_a_proposal_becomes_a_working_connection(page, default_server, api, upstream, oauth_provider):
    upstream.answers(oauth_provider.protected_api)
    connection = api.connection("http", upstream.url)
    document = shop(flow(token_url=f"{oauth_provider.url}/token"))
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/import")
    file = {"name": "api.json", "mimeType": "application/json", "buffer": json.dumps(document).encode()}
    page.get_by_label("Document").set_input_files(file)
    page.get_by_label("Connection").select_option(connection)
    press(page, "Preview")
    link = default_server.url + page.get_by_role("link", name="Add OAuth").get_attribute("href")
    page.goto(link)
    expect(field(page, "Scope")).to_have_value("read write")
    check_accessibility(page)

    fill(page, Client_secret=CLIENT_SECRET, Scope="orders.read")
    submit(page, "Save connection")
    expect(page.get_by_role("alert")).to_contain_text("Enter the client's id")
    assert "punctuation" not in page.content()
    fill(page, Client_ID="toolcrib", Client_secret=CLIENT_SECRET)
    submit(page, "Save connection")
    submit(page, "Save connection")  # This one sends back the hidden secret.
    press(page, "Test as saved")
    expect_status(page, "It answered HTTP 200.")

    page.goto(link)
    expect(field(page, "Scope")).to_have_value("orders.read")
    fill(page, Token_address="", Client_ID="", Scope="")
    submit(page, "Save connection")
    assert "oauth2" not in api.get(f"connections/{connection}").body
    expect(page.get_by_label("Client ID")).to_be_hidden()
