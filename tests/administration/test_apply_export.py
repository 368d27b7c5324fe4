"""`apply` and `export`, which keep definitions in files."""

import json
import textwrap

import pytest
from hypothesis import given

from administration.import_export import yamltext
from tests.executor.schemas.test_properties import JSON
from tests.servers import Site

SHOP = """
    roles:
      - {name: support, permissions: [read_audit]}
    connections:
      - name: shop
        kind: http
        url: URL
        allow_private: true
        secret_headers:
          Authorization: Bearer ${SHOP_TOKEN}
      - name: orders
        kind: sql
        url: postgresql://app:${ORDERS_PASSWORD}@db.invalid/orders
    tools:
      - name: outer
        kind: python
        roles: [support]
        spec:
          tools: [stock]
          code: |
            def outer(context: Context):
                "Größe."
                return context.call("stock", {"country": "no"})
      - name: stock
        kind: http
        description: Count the stock.
        spec: {connection: shop, path: /stock, query: {since: 2030-01-02, zip: 007}}
        parameters: {type: object, properties: {country: {enum: [no, se]}}}
"""
ENVIRONMENT = {"SHOP_TOKEN": "tok-123456", "ORDERS_PASSWORD": "p@ss/word"}


@pytest.fixture(params=["locally", "remotely"])
def run(request, new_site, tmp_path_factory, upstream):
    """Runs a command with shop.yaml at hand, on the server's machine or on another that has only a key."""
    server = new_site.serve("--no-examples")
    site = new_site if request.param == "locally" else Site(tmp_path_factory.mktemp("laptop"))
    (site.folder / "shop.yaml").write_text(textwrap.dedent(SHOP).replace("URL", upstream.url))

    def run(*arguments, **environment):
        remote = ["--url", server.url] if site is not new_site else []
        return site.command(
            *arguments, *remote, environment={"TOOLCRIB_API_KEY": server.admin.key} | environment
        )

    run.api = server.admin
    run.folder = site.folder
    yield run
    assert site is new_site or not site.data.exists()


def test_apply_then_export_and_apply_again(run, upstream):
    api = run.api
    assert "${SHOP_TOKEN}" in run("apply", "shop.yaml").stderr
    preview = run("apply", "shop.yaml", "--dry-run", **ENVIRONMENT).stdout
    assert "+description: Count the stock." in preview, preview
    assert "5 changes would be made." in preview, preview
    assert api.rows("tools") == []
    assert api.rows("roles") == []

    assert run("apply", "shop.yaml", **ENVIRONMENT).stdout.endswith("5 changes made.\n")
    assert api.call("outer").result == {"ok": 1}
    request = upstream.requests[0]
    assert request.headers["Authorization"] == "Bearer tok-123456"
    assert request.query == [("country", "no"), ("since", "2030-01-02"), ("zip", "007")]

    api.connection("sql", "postgresql://a:typed-in@db.invalid/b?sslmode=require")
    api.connection("http", upstream.url, secret_query={"api-key": "typed-in"})
    for form in ("yaml", "json"):
        exported = run("export", "--format", form).stdout
        assert "Bearer ${SHOP_TOKEN}" in exported
        assert "_API_KEY}" in exported
        assert not any(
            secret in exported + preview for secret in ("tok-123456", "ss/word", "%2Fword", "typed-in")
        )
        (run.folder / f"all.{form}").write_text(exported)
        for environment in ({}, ENVIRONMENT):
            again = run("apply", f"all.{form}", "--prune", **environment)
            assert again.stdout == "No changes.\n", again
        assert run("export", "--format", form).stdout == exported


def test_all_or_nothing_and_pruning(run):
    run("apply", "shop.yaml", **ENVIRONMENT)
    (run.folder / "tools").mkdir()
    good = {"name": "good", "kind": "python", "spec": {"code": "def f(): pass"}}
    (run.folder / "tools/a.JSON").write_bytes(b"\xef\xbb\xbf" + json.dumps(good).encode())
    (run.folder / "tools/b.yml").write_bytes(
        b"---\r\nname: bad\r\nkind: python\r\nroles: [nobody]\r\nspec:\r\n  code: |\r\n    import os\r\n    def f(): pass\r\n---\r\n"
    )
    refused = run("apply", "tools", "--prune")
    assert refused.returncode == 1
    assert "tools.bad.spec.code, line 1" in refused.stderr
    assert "tools.bad.roles" in refused.stderr
    assert [tool["name"] for tool in run.api.rows("tools")] == ["outer", "stock"]

    (run.folder / "tools/b.yml").unlink()
    assert run("apply", "tools", "--prune").stdout.splitlines()[:3] == [
        "create tool good",
        "archive tool outer",
        "archive tool stock",
    ]
    assert len(run.api.rows("connections")) == 2
    assert len(run.api.rows("roles")) == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("name: a\n\tkind: python", "line 2"),
        ("name: a\nname: b", "line 2: the key name appears twice"),
        ("Tools: []", "It has: Tools"),
        ("- kind: python", "needs a name"),
        ("- {name: a}\n- {name: a}", "defined twice"),
        ("# Nothing yet.", "no definitions"),
        (
            "name: a\nx0: &x0 [1]\n"
            + "".join(f"x{n + 1}: &x{n + 1} [*x{n}, *x{n}, *x{n}]\n" for n in range(40)),
            "repeats too much",
        ),
    ],
)
def test_bad_files_are_named(default_server, tmp_path, content, words):
    (tmp_path / "bad.yaml").write_text(content)
    refused = default_server.site.command("apply", tmp_path / "bad.yaml", "--url", default_server.url)
    assert refused.returncode == 1, refused.stderr
    assert "bad.yaml" in refused.stderr, refused.stderr
    assert words in refused.stderr, refused.stderr


def test_a_team_applies_exports_and_prunes_only_its_own(admin):
    team = admin.caller(admin.role("edit_tools"))
    tool = {"kind": "python", "spec": {"code": "def f(): pass"}}
    old = team.tool("def f(): pass")
    assert team.post("apply", {"tools": [tool | {"name": f"{old}_b"}, tool | {"name": "add"}]}).refusal == (
        403,
        "forbidden",
    )
    assert team.post("apply", {"roles": [{"name": "mine"}]}).refusal == (403, "forbidden")
    changes = team.post("apply", {"tools": [tool | {"name": f"{old}_b"}]}, prune="true")["changes"]
    assert [(change["action"], change["name"]) for change in changes] == [
        ("create", f"{old}_b"),
        ("archive", old),
    ]
    assert {section: len(entries) for section, entries in team.get("export").body.items()} == {"tools": 1}
    assert admin.caller().get("export").status == 403


@given(value=JSON)
def test_any_value_survives_yaml(value):
    awkward = ["no", "1e3", "007", "2030-01-02", "12:30", "<<", "a\r\n b \n", "null", {"<<": 1, "1": 2}]
    assert json.dumps(yamltext.load_all(yamltext.dump([value, awkward]).encode(), "a.yaml")) == json.dumps(
        [[value, awkward]]
    )


def test_an_export_holds_no_literal_secret_and_applies_in_any_state(new_site):
    api = new_site.serve().admin
    connections = [
        {
            "name": name,
            "kind": "http",
            "url": "https://a.invalid",
            "secret_headers": {"key": "hunter2-${REST}"},
        }
        for name in ("shop-eu", "shop_eu")
    ]
    connections.append({"name": "db", "kind": "sql", "url": "postgresql://app:hunter2@${HOST}/shop"})
    (new_site.folder / "in.json").write_text(json.dumps({"connections": connections}))
    assert (
        new_site.command("apply", "in.json", environment={"HOST": "db.invalid", "REST": "x"}).returncode == 0
    )
    api.define("python", {"code": "def f(): 'Größe'", "tools": ["add"]}).expect(201)
    api.delete("tools/add")
    exported = new_site.command("export", environment={"PYTHONIOENCODING": "ascii"}).stdout
    assert "hunter2" not in exported
    assert "${SHOP_EU_KEY}" in exported
    assert "${SHOP_EU_KEY_2}" in exported
    (new_site.folder / "out.yaml").write_text(exported)
    assert new_site.command("apply", "out.yaml").stdout == "No changes.\n"
