"""One walk through every form: it preselects nothing powerful, keeps what was typed when it is refused or the
sign-in has ended, and acts once. A new form fails `test_the_walk_leaves_out_no_form` until it is listed here.
"""

import re
from dataclasses import dataclass, field

import pytest
from playwright.sync_api import expect

from tests.admin_ui.test_pages import create_one_of_everything
from tests.browsing import PageClient, fill, hidden_fields, press, sign_in, submit
from tests.browsing import field as control_for
from tests.client import in_parallel, unique
from tests.servers import PASSWORD, ROOT

SECRET = "a-secret-that-was-typed"
POWERFUL = ("admin", "permissions", "roles", "allow_private", "prune", "publish")
READ_CONTROLS = """form => [...form.elements].filter(each => each.name && !['hidden', 'submit'].includes(each.type))
    .map(each => [each.name, each.type === 'checkbox' ? each.checked : each.value])"""


@dataclass
class Form:
    template: str
    path: str
    button: str
    values: dict = field(
        default_factory=dict
    )  # The keys are labels. True ticks a box, and a list picks an option.
    mistake: dict = field(default_factory=dict)  # With these values in place of those, the form is refused.
    secrets: dict = field(default_factory=dict)  # These are typed too, and must be asked for again.


FORMS = [
    Form(
        "access/keys",
        "/keys",
        "Create key",
        {
            "Caller": ["{app}"],
            "Fixed user": "ann",
            "Expires": ["30"],
            "Or after this day (UTC)": "2099-01-01",
        },
        mistake={"Or after this day (UTC)": "2001-01-01"},
    ),
    Form(
        "access/callers",
        "/callers",
        "Save caller",
        {"Name": "{fresh}", "{role}": True, "Admin": True},
        mistake={"Name": "no spaces"},
        secrets={"Password": SECRET},
    ),
    Form(
        "access/roles",
        "/roles",
        "Save role",
        {
            "Name": "{fresh}",
            "Read the audit log": True,
            "These permissions cover": ["all"],
            "Connections that its editors may build tools on": "{connection}",
        },
        mistake={"Connections that its editors may build tools on": "nowhere"},
    ),
    Form(
        "connections",
        "/connections",
        "Save connection",
        {"Name": "{fresh}", "Address": "https://api.example", "Owner": ["{role}"]},
        mistake={"Name": "no spaces"},
        secrets={"Secret headers": f"X-Key: {SECRET}"},
    ),
    Form(
        "connections",
        "/connections?kind=llm",
        "Save connection",
        {"Name": "{fresh}", "Provider": ["gemini"], "Model": "some-model"},
        mistake={"Name": "no spaces"},
        secrets={"API key": SECRET},
    ),
    Form(
        "connections",
        "/connections?kind=mcp",
        "Save connection",
        {"Name": "{fresh}", "Address": "https://mcp.example/mcp"},
        mistake={"Name": "no spaces"},
        secrets={"Secret headers": f"X-Key: {SECRET}"},
    ),
    Form(
        "environments/environment",
        "/new-environment",
        "Save and build",
        # The marker holds nowhere, so the build needs no index.
        {"Name": "{fresh}", "Packages, one on each line": "nothing; python_version < '3'"},
        mistake={"Name": "no spaces"},
    ),
    Form(
        "webhooks/webhook",
        "/new-webhook",
        "Save webhook",
        {"Name": "{fresh}", "Format": ["slack"], "A canary was rolled back": True},
        mistake={"Name": "no spaces"},
        secrets={"Address": f"http://127.0.0.1:1/{SECRET}"},
    ),
    Form(
        "toolsets/toolset",
        "/new-toolset",
        "Save toolset",
        {"Name": "{fresh}", "Tools, one on each line": "{tool}", "Its MCP address should": ["search"]},
        mistake={"Name": "no spaces"},
    ),
    Form(
        "tools/editor",
        "/new-tool",
        "Publish",
        {"Name": "{fresh}", "Retries": "2", "{role}": True, "Needs approval": True},
        mistake={"Retries": "many"},
    ),
    Form(
        "tools/policy",
        "/tools/{tool}/policy",
        "Save policy",
        {"Rate limit per caller": "5/minute", "{role}": True, "Tags": "a, b"},
        mistake={"Rate limit per caller": "5/min"},
    ),
    Form(
        "audit/verification",
        "/verification",
        "Verify now",
        {"An earlier checkpoint": ""},
        {"An earlier checkpoint": "x"},
    ),
    Form("approvals/approval", "/approvals/{approval}", "Deny", {"Reason": "Not today."}),
    Form("tools/list", "/tools?q={tool}", "Disable", {"Choose {tool}": True}),
    Form(
        "tools/change_many",
        "/change-tools?names={tool}",
        "Change tools",
        {"Add tags": "a, b", "Quota per caller": "5/day", "Needs approval": ["true"]},
        mistake={"Quota per caller": "5/week"},
    ),
    Form("tools/policy", "/tools/{tool}/policy", "Clear cache"),
    Form("tools/policy", "/tools/{tool}/policy", "Archive this tool"),
    Form("tools/versions", "/tools/{tool}/versions", "Roll back to this"),
    Form("access/key_table", "/keys?q={key}", "Revoke"),
    Form("audit/call", "/calls/{call}", "Save as a test"),
]
# A script sends these and stays on the page, or they belong to signing in and out. Each has a test of its own.
OTHER_TEMPLATES = {
    "access/link",  # It needs a provider, so test_single_sign_on.py walks through it.
    "own/accounts",  # It needs a provider, so test_connecting.py walks through it.
    "tools/canary",  # These two need a canary, so test_canaries.py walks through them.
    "tools/canary_form",
    "tools/redaction",  # It is folded away, so test_redaction.py walks through it.
    "definitions",
    "tools/import",
    "playground/page",
    "account",
    "sign_in",
    "oauth/consent",
    "oauth/grant_table",
    "own/clients",
    "parts/navigation",
    "parts/failure",
}


def test_the_walk_leaves_out_no_form():
    templates = {
        path.relative_to(ROOT / "templates").with_suffix("").as_posix(): forms
        for path in (ROOT / "templates").rglob("*.html")
        if (
            forms := re.findall(r'<form[^>]*(?:method="post"|hx-post).*?</form>', path.read_text(), re.DOTALL)
        )
    }
    assert templates.keys() == {form.template for form in FORMS} | OTHER_TEMPLATES
    assert [
        name for name, forms in templates.items() if not all("{% form_tokens %}" in form for form in forms)
    ] == []


def enter(page, values, things):
    for label, value in values.items():
        control = control_for(page, label.format(**things))
        if value is True:
            control.check()
        elif isinstance(value, list):
            page.get_by_role("combobox", name=label, exact=True).select_option(value[0].format(**things))
        else:
            control.fill(value.format(**things))


def contents_of(page, form):
    """Returns the name and value of each control that holds no secret."""
    element = page.get_by_role("button", name=form.button, exact=True, include_hidden=True).evaluate_handle(
        "button => button.form"
    )
    secret_names = {control_for(page, label).get_attribute("name") for label in form.secrets}
    return [each for each in element.evaluate(READ_CONTROLS) if each[0] not in secret_names]


def check_that_nothing_was_lost(page, form, typed, things):
    assert contents_of(page, form) == typed
    assert SECRET not in page.content()
    if form.secrets:
        expect(page.get_by_text(re.compile("Type .* again")).first).to_be_visible()
    enter(page, form.secrets, things)


@pytest.fixture(scope="module")
def shared_things(default_server):
    return create_one_of_everything(default_server.admin, default_server.admin.role())


@pytest.fixture
def things(shared_things, api, form):
    """Several forms change a tool, so each gets its own. No two forms change any other of the things."""
    own = {"fresh": unique("fresh")}
    if "{tool}" in form.path:
        own["tool"] = api.tool("def f(t: str): return t", owner=shared_things["team"])
        api.toolset(own["tool"], owner=shared_things["team"])
        api.call(own["tool"], {"t": "x"}).expect(200)
    things = shared_things | own
    if "{tool}" in form.path or "{call}" in form.path:
        api.tool("def f(t: str): return t or ''", things["tool"])
    return things


@pytest.mark.parametrize("form", FORMS, ids=lambda form: f"{form.path} {form.button}")
def test_a_form_is_safe(page, default_server, api, form, things):
    before = api.rows("changes", limit=1)[0]["id"]

    def count_changes():
        """A build ends in the background, and is no act of the form."""
        latest = api.rows("changes", limit=10)
        return sum(row["id"] > before and row["actor"] != "system:environments" for row in latest)

    sign_in(page, default_server)
    page.goto(default_server.url + form.path.format(**things))
    assert [name for name, value in contents_of(page, form) if value and name in (*POWERFUL, "caller")] == []

    enter(page, form.values | form.mistake | form.secrets, things)
    if form.mistake:
        typed = contents_of(page, form)
        submit(page, form.button)
        expect(page.get_by_role("alert")).to_be_visible()
        check_that_nothing_was_lost(page, form, typed, things)
        enter(page, {label: form.values[label] for label in form.mistake}, things)

    typed = contents_of(page, form)
    page.context.clear_cookies(name="toolcrib_session")
    submit(page, form.button)
    expect(page.get_by_role("alert")).to_contain_text("nothing was done")
    fill(page, Name="admin", Password=PASSWORD)
    submit(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was done")
    check_that_nothing_was_lost(page, form, typed, things)
    assert count_changes() == 0

    sent = []
    page.on(
        "request",
        lambda request: request.method == "POST" and request.is_navigation_request() and sent.append(request),
    )
    with page.expect_navigation():
        page.get_by_role("button", name=form.button, exact=True).evaluate(
            "button => { button.click(); button.click() }"
        )
    if page.locator(".question").count():
        sent.clear()
        with page.expect_navigation():
            page.locator(".question button").click()
    [request] = sent
    expected = 0 if form.button == "Verify now" else 1
    assert count_changes() == expected
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert (
        "did nothing more" in page.request.post(request.url, data=request.post_data, headers=headers).text()
    )
    assert count_changes() == expected


def test_a_form_that_arrives_twice_at_once_makes_one_key(server, admin):
    app, person = admin.caller(), PageClient(server, "admin")
    form = hidden_fields(person.get("/keys"), "Create key") | {"caller": app.name}
    answers = in_parallel(4, lambda _: person.send_form("POST", "/keys", form))
    assert sorted(answer.status_code for answer in answers) == [200, 302, 302, 302]
    assert [key["caller"] for key in admin.rows("keys", limit=1000)].count(app.name) == 2


def test_a_second_sign_in_tab_still_works(page, default_server):
    other = page.context.new_page()
    other.goto(default_server.url)
    stale_token = other.locator("[name=csrfmiddlewaretoken]").input_value()
    sign_in(page, default_server)
    expect(other.locator("[name=csrfmiddlewaretoken]")).not_to_have_value(stale_token)
    answer = page.request.post(other.url, form={"csrfmiddlewaretoken": stale_token})
    assert "You were already signed in as admin." in answer.text()


def test_a_form_that_a_script_sends_stays_as_it_is_when_the_sign_in_has_ended(page, default_server, api):
    role = unique("pasted")
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/definitions")
    page.locator("#text").fill(f"roles: [{{name: {role}}}]")
    page.context.clear_cookies()
    press(page, "Apply")
    expect(page.get_by_role("alert")).to_contain_text("Your sign-in has ended, so this was not done.")
    with page.context.new_page() as other:
        sign_in(other, default_server)
        other.wait_for_load_state()
    press(page, "Apply")
    expect(page.locator("#applied")).to_contain_text("1 change made")


def test_a_stale_edit_keeps_its_tick(page, default_server, api):
    person = api.caller(password=PASSWORD).name
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/callers/{person}")
    control_for(page, "May no longer sign in").check()
    api.put(f"callers/{person}", {"roles": [api.role()]})
    for _ in range(2):
        submit(page, "Save caller")
    assert api.get(f"callers/{person}")["has_password"] is False


@pytest.mark.parametrize("is_removed", [False, True])
def test_changing_ones_own_password_is_asked_about_first(page, default_server, api, is_removed):
    person = unique("chief")
    api.put(f"callers/{person}", {"admin": True, "password": PASSWORD}).expect(201)
    sign_in(page, default_server, person)
    page.goto(f"{default_server.url}/callers/{person}")
    enter(page, {"May no longer sign in": True} if is_removed else {"Password": SECRET}, {})
    submit(page, "Save caller")
    expect(page.get_by_role("alert")).to_contain_text("your own password")
    assert SECRET not in page.content()
    PageClient(default_server, person)  # The old password still signs in.
    submit(page, "Save anyway")
    expect(page.locator("h1")).to_have_text("Sign in to Toolcrib" if is_removed else "Access")


def test_a_connection_form_never_swaps_a_secret_unasked(page, default_server, api, upstream):
    connection = api.connection("http", upstream.url, secret_headers={"Authorization": "Bearer old-token"})
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/connections/{connection}")
    for typed, refusal in [
        (f"Authorization: ***\n{SECRET}", "line 2: Write each on its own line"),
        ("Authorization: Bearer ***", "Write only *** to keep the stored secret"),
        (None, "Type this secret in place of TYPE-AGAIN"),
    ]:
        if typed:
            fill(page, Secret_headers=typed)
        submit(page, "Save connection")
        expect(page.get_by_role("alert")).to_contain_text(refusal)
        assert SECRET not in page.content()
    fill(page, Secret_headers="Authorization: Bearer new-token")
    press(page, "Test as saved")
    expect(page.get_by_role("status")).to_contain_text("It answered")
    expect(control_for(page, "Secret headers")).to_have_value("Authorization: Bearer new-token")
    assert upstream.requests[-1].headers["Authorization"] == "Bearer old-token"


def test_a_form_that_is_put_back_after_signing_in_does_not_undo_anothers_edit(page, default_server, api):
    person = unique("demoted")
    api.put(f"callers/{person}", {"admin": True}).expect(201)
    sign_in(page, default_server)
    page.goto(f"{default_server.url}/callers/{person}")
    api.put(f"callers/{person}", {"admin": False}).expect(200)
    page.context.clear_cookies(name="toolcrib_session")
    submit(page, "Save caller")
    fill(page, Name="admin", Password=PASSWORD)
    submit(page, "Sign in")
    submit(page, "Save caller")
    expect(page.get_by_role("alert")).to_contain_text("this has changed since you opened it")
    assert api.get(f"callers/{person}")["admin"] is False


def test_a_repeat_is_known_after_another_tab_has_renewed_the_csrf_token(default_server, api):
    person = PageClient(default_server, "admin")
    form = hidden_fields(person.get("/keys"), "Create key") | {"caller": api.caller().name}
    person.send_form("POST", "/keys", form)
    form["csrfmiddlewaretoken"] = hidden_fields(person.get("/keys"), "Create key")["csrfmiddlewaretoken"]
    assert person.send_form("POST", "/keys", form).status_code == 302


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("postgresql://ann@db:5432/shop", "postgresql://ann@db:5432/shop"),
        ("postgresql://ann:hunter2@db:5432/shop", "postgresql://ann:TYPE-AGAIN@db:5432/shop"),
        ("postgresql://db/shop?password=hunter2", "postgresql://db/shop?password=TYPE-AGAIN"),
        ("postgresql://ann:hunter2/3@db/shop", "TYPE-AGAIN"),
        ("postgres//ann:hunter2@db/shop", "TYPE-AGAIN"),
        ("host=db password=hunter2", "TYPE-AGAIN"),
    ],
)
def test_the_password_of_a_refused_address_is_not_sent_back(default_server, address, shown):
    form = {"name": "no spaces", "url": address}
    page = PageClient(default_server, "admin").send_form("POST", "/connections?kind=sql", form).text
    assert f'name="url" value="{shown}"' in page
    assert "hunter2" not in page
