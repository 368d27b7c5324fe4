"""Writable connections and statements, in Chromium."""

import contextlib
import sqlite3

from playwright.sync_api import expect

from tests.browsing import check_accessibility, expect_status, field, fill, press, sign_in, submit
from tests.client import unique


def test_from_a_writable_connection_to_a_published_statement(page, default_server, api, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript("CREATE TABLE orders (id INTEGER); INSERT INTO orders VALUES (1), (2)")
    connection, name = unique("shop"), unique("cancel")
    outcome = page.locator("#outcome")
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/connections?kind=sql")
    fill(page, Name=connection, Address=f"sqlite:///{tmp_path}/shop.db")
    page.get_by_label("Writable").check()
    submit(page, "Save connection")
    page.goto(f"{default_server.url}/connections/{connection}")
    expect(page.get_by_label("Writable")).to_be_checked()

    page.goto(f"{default_server.url}/new-tool?kind=sql")
    field(page, "Connection").select_option(connection)
    fill(
        page,
        Name=name,
        Description="Cancel orders.",
        Query="",
        Statement="DELETE FROM orders WHERE id <= :id",
    )
    argument = page.locator("#argument-form").get_by_label("id", exact=True)
    argument.fill("2")
    page.keyboard.press("Control+Enter")
    expect(outcome).to_contain_text("too_many_rows")
    argument.fill("1")
    page.keyboard.press("Control+Enter")
    expect(outcome).to_contain_text(f"would have changed 1 row in {connection}")
    expect(outcome.get_by_text("Rolled back.")).to_have_count(1)
    check_accessibility(page)
    press(page, "Save as a test")
    press(page, "Run tests")
    expect(outcome.locator(".badge")).to_have_text("passed")
    submit(page, "Publish")
    expect_status(page, "Published version 1.")
    assert api.call(name, {"id": 1}).result["affected"] == 1
