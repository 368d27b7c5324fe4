"""Follows every link as an admin, and as a person with each single permission."""

from urllib.parse import parse_qs, urlsplit

import pytest
from django.urls import resolve

from registry.identity import PERMISSIONS
from tests.admin_ui.test_pages import create_one_of_everything
from tests.browsing import PageClient, check_accessibility, sign_in
from tests.servers import PASSWORD, Site
from tests.waiting import wait_for

LINKS = (
    "[...document.querySelectorAll('a[href]')].map(link => new URL(link.getAttribute('href'), location).href)"
)
# Each sort of element in the page's content, with its classes and those of its ancestors.
STRUCTURE = """() => {
    const path = each => each.matches('main') ? '' : `${path(each.parentElement)}>${each.tagName}.${each.classList}`
    return [...new Set([...document.querySelectorAll('main *')].map(path))].sort().join()
}"""
NOT_PAGES = ("export-calls", "export-changes", "export-definitions", "api-docs")
PHONE, DESKTOP = {"width": 375, "height": 700}, {"width": 1360, "height": 860}


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    """A server with a role for each permission. Each owns one of everything, and a workflow into another team."""
    site = Site(tmp_path_factory.mktemp("crawl"))
    server = site.serve("--no-examples")
    api = server.admin
    foreign = api.tool("def f(): return 1", requires_approval=True)
    people = {"admin": "admin"}
    for permission in PERMISSIONS:
        team = api.role(permission)
        things = create_one_of_everything(api, team)
        api.call(things["tool"]).expect(422)
        workflow = api.workflow(foreign, owner=team)
        app = api.user_of(workflow, foreign)
        api.approve(app.call(workflow))
        app.call(workflow).expect(200)
        app.call(things["tool"]).expect(404)
        people[permission] = api.caller(team, password=PASSWORD).name
    api.put(f"callers/{'long' * 32}", {})
    api.post("keys", {"caller": "long" * 32, "user_id": "user" * 60}).expect(201)
    last = api.call(api.tool("def f(): return 1", "long" * 16))
    wait_for(
        lambda: site.sql(
            "SELECT 1 FROM registry_tally JOIN registry_tool ON subject = registry_tool.id "
            f"WHERE name = '{last['tool']}'"
        ),
        "the charts",
    )
    yield server, people
    site.stop()


@pytest.fixture(scope="module")
def audited():
    return set()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["admin", *PERMISSIONS])
def test_no_link_is_dead_and_no_page_has_a_fault(page, company, audited, kind):
    """The `page` fixture fails the test on a script error."""
    server, people = company
    sign_in(page, server, people[kind])
    person = PageClient(server, people[kind])
    unvisited, seen, opened = [f"{server.url}/"], {f"{server.url}/"}, set()
    while unvisited:
        url = unvisited.pop(0)
        address = urlsplit(url)
        name = resolve(address.path).url_name
        # Every link is requested. Chromium opens each sort of page once, and one of each sort of call.
        answer = person.get(url, follow_redirects=True)
        assert answer.status_code == 200, url
        if name in NOT_PAGES:
            continue
        text = answer.text
        sort = (
            name,
            "past" in address.query,
            *parse_qs(address.query).get("kind", ()),
            "waterfall" in text,
            "Used by" in text,
        )
        if sort in opened:
            continue
        opened.add(sort)
        page.goto(url)
        # Accessibility is audited once for each structure of a page, since most are the same for most people.
        structure = (sort, page.evaluate(STRUCTURE))
        if structure not in audited:
            check_accessibility(page)
            audited.add(structure)
        page.set_viewport_size(PHONE)
        page.wait_for_function("() => document.documentElement.scrollWidth <= 375")
        assert page.evaluate(
            "[...document.querySelectorAll('.tabs a')].every(tab => tab.getBoundingClientRect().right <= 375)"
        )
        page.set_viewport_size(DESKTOP)
        found = {link.partition("#")[0] for link in page.evaluate(LINKS)} - seen
        seen |= found
        unvisited += sorted(found)
    assert len(opened) > 8
