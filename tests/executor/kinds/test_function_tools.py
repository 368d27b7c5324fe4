"""Trusted code that ships with a deployment, and the pipeline from Python."""

import json
import subprocess
import sys
import textwrap

import pytest

from tests.servers import Site
from tests.waiting import wait_for

pytestmark = pytest.mark.slow

SHOP = '''
    import asyncio, datetime, os, pathlib, time
    from typing import Annotated
    from pydantic import BaseModel, Field, HttpUrl, SecretStr, field_validator
    from toolcrib import Context, Tool, ToolError, tool

    class Line(BaseModel):
        sku: str
        count: int = Field(1, ge=1)

        @field_validator("sku")
        @classmethod
        def known(cls, sku):
            assert sku != "gone", "this article is sold out"
            return sku

    class Order(BaseModel):
        lines: list[Line]
        due: datetime.date
        site: HttpUrl | None = None

    @tool(effect="read")
    def review(order: Order, pin: SecretStr, copies: Annotated[int, Field(le=3, description="How many.")] = 1) -> Order:
        """Review an order."""
        assert pin.get_secret_value() == "hunter2" and isinstance(order.lines[0], Line)
        return order

    @tool(name="weeks", description="Weeks of a course.")
    async def anything(id: str, context: Context):
        await asyncio.sleep(0)
        return context.call("get_course", {"id": id})["weeks"] + len(context.sql("catalog", "SELECT 1")["rows"])

    @tool(effect="read")
    def ticks(marker: str):
        try:
            while True:
                yield "tick"
                time.sleep(0.05)
        finally:
            pathlib.Path(marker).touch()

    @tool
    async def letters():
        for letter in "ab":
            yield letter

    @tool(effect="read")
    async def doze(marker: str):
        try:
            await asyncio.sleep(300)
        finally:
            pathlib.Path(marker).touch()

    @tool(effect="read")
    def stock():
        import pandas
        frame = pandas.DataFrame({"sku": ["A", "B"], "count": [1, 2]})
        return {"rows": frame, "total": frame["count"].sum()}

    @tool(effect="read")
    def mail(sender: Annotated[str, Field(alias="from")]): return sender

    @tool(effect="read")
    def stall(): time.sleep(300)

    @tool
    def crash(): raise OSError("password=hunter2")

    class ProcessId(Tool):
        """Tell the process id."""
        effect = "read"
        def run(self, offset: int = 0): return os.getpid() + offset
'''


def write(site, **modules):
    for name, code in modules.items():
        path = site.folder / f"{name.replace('__', '/')}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(code))


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("functions"), tool_modules="shop")
    write(site, shop__orders=SHOP, shop__again="from shop.orders import review")
    yield site.serve().admin
    site.stop()


def test_pydantic_models_in_and_out(api):
    order = {"lines": [{"sku": "A"}], "due": "2030-01-02", "site": "https://example.com/"}
    answer = api.call("review", {"order": json.dumps(order), "pin": "hunter2"})
    assert answer.result == order | {"lines": [{"sku": "A", "count": 1}]}
    assert api.record(answer)["arguments"]["pin"] == "[masked]"
    refused = api.call(
        "review", {"order": order | {"lines": [{"sku": "A", "count": 0}]}, "pin": "x", "copies": 4}
    )
    assert refused.paths == ["order.lines[0].count", "copies"]
    sold_out = api.call("review", {"order": order | {"lines": [{"sku": "gone"}]}, "pin": "x"})
    assert sold_out.paths == ["order.lines[0].sku"]
    assert "sold out" in sold_out.error["message"]


def test_async_generators_classes_and_the_context(api):
    assert api.call("weeks", {"id": "PY-101"}).result == 7
    assert api.call("letters").result == ["a", "b"]
    assert api.call("weeks", {"id": "PY-999"}).refusal == (424, "not_found")
    assert api.call("process_id").result > 1
    tools = [api.get(f"tools/{name}") for name in ("weeks", "process_id")]
    assert [(tool["description"], tool["effect"]) for tool in tools] == [
        ("Weeks of a course.", "write"),
        ("Tell the process id.", "read"),
    ]


def test_a_function_has_no_canary(api):
    refused = api.post("tools/weeks/publish", {"canary": {"percent": 10}})
    assert refused.refusal == (409, "conflict")
    assert "only one version of its code" in refused.error["message"]


def test_a_data_frame_comes_as_rows(api):
    assert api.call("stock").result == {
        "rows": [{"sku": "A", "count": 1}, {"sku": "B", "count": 2}],
        "total": 3,
    }


@pytest.mark.parametrize("name", ["from", "sender"])
def test_a_parameter_with_an_alias_takes_either_name(api, name):
    assert api.call("mail", {name: "ada"}).result == "ada"


def test_an_exception_is_for_the_record_only(api):
    answer = api.call("crash")
    assert answer.refusal == (424, "tool_error")
    assert "hunter2" not in answer.text
    assert "orders.py" in api.record(answer)["traceback"]


def test_deadlines(api, tmp_path):
    for name in ("doze", "stall"):
        api.put(f"tools/{name}", api.get(f"tools/{name}").body | {"timeout_seconds": 0.3}).expect(200)
    assert api.call("stall").refusal == (424, "timeout")
    assert api.call("doze", {"marker": str(tmp_path / "woken")}).refusal == (424, "timeout")
    with api.stream("ticks", {"marker": str(tmp_path / "closed")}) as (_, events):
        assert next(events) == ("chunk", {"data": "tick"})
    wait_for(lambda: len(list(tmp_path.iterdir())) == 2, "both to be stopped", 20)


def test_the_api_cannot_point_a_tool_at_a_function(api):
    assert api.define("function", {"function": "os:system"}).status == 422
    assert api.define("function", {}).status == 422
    assert api.define("function", {"function": "os:system"}, "crash").paths == ["spec"]
    assert api.save("def f(): pass", "crash").paths == ["kind"]


def test_sync_keeps_what_admins_set(new_site):
    def deploy(code):
        write(new_site, jobs="from toolcrib import tool\n" + code)
        return new_site.command("sync").stdout.strip()

    new_site.settings["tool_modules"] = "jobs"
    assert deploy("@tool(effect='read')\ndef job(): return 1") == "added job"
    old = new_site.serve("--no-examples").admin
    old.put(
        "tools/job", {"kind": "function", "spec": {}, "cache": {"ttl_seconds": 600}, "rate_limit": "9/hour"}
    ).expect(200)
    assert old.call("job").result == 1
    assert new_site.command("sync").stdout == "No changes.\n"

    assert deploy("") == "disabled job"
    assert old.call("job").status == 404
    assert deploy("@tool(effect='read')\ndef job(): return 1 + 1") == "updated job"
    assert "Restart" in old.call("job").error["message"]
    new = new_site.serve().admin
    assert new.call("job").result == 2
    assert new.call("job")["cached"] is True
    assert new.get("tools/job")["rate_limit"] == "9/hour"
    new.patch("tools/job", {"enabled": False})
    assert deploy("@tool(effect='read')\ndef job(): return 3") == "updated job"
    assert new.get("tools/job")["enabled"] is False


def test_mistakes_in_modules_are_named(new_site):
    twice = "from toolcrib import tool\n@tool\ndef job(): pass"
    write(
        new_site,
        one=twice,
        two=twice,
        broken="x = 1 / 0",
        odd="from toolcrib import tool\n@tool\ndef job(n: complex): pass",
    )
    for modules, words in [
        ("one,two", "one:job and two:job"),
        ("broken", "broken.py, line 1"),
        ("absent", "No module named"),
        ("odd", "odd:job"),
    ]:
        refused = new_site.command("sync", tool_modules=modules)
        assert refused.returncode == 1, refused.stderr
        assert words in refused.stderr, refused.stderr
        assert "Traceback" not in refused.stderr, refused.stderr


def test_the_pipeline_from_python(new_site):
    api = new_site.serve().admin
    role = api.role()
    api.patch("tools/add", {"roles": [role], "rate_limit": "2/hour"})
    app = api.caller(role)
    program = f"""
        import asyncio, json, toolcrib
        async def from_a_loop(): return toolcrib.call("add", '{{"a": "2", "b": 3}}', caller="{app.name}", user_id="ada")
        replies = [asyncio.run(from_a_loop())] + [toolcrib.call(name, caller="{app.name}") for name in ("add", "add", "get_course")]
        print(json.dumps([[tool["name"] for tool in toolcrib.list_tools("{app.name}")], replies]))
    """
    output = subprocess.check_output(
        [sys.executable, "-c", textwrap.dedent(program)], env=new_site.environment(), timeout=60
    )
    names, (first, *refused) = json.loads(output)
    assert names == ["add"]
    assert first["result"] == 5
    assert [reply["error"]["code"] for reply in refused] == ["invalid_input", "rate_limited", "unknown_tool"]
    assert api.record(first)["door"] == "python"
    assert api.record(first)["caller"] == app.name
    assert api.record(first)["user_id"] == "ada"


def test_a_constant_from_another_module_makes_a_new_version(new_site):
    new_site.settings["tool_modules"] = "shop"
    gross = (
        "from toolcrib import tool\nfrom shop.rates import VAT\n@tool\ndef gross(net: int): return net + VAT"
    )
    write(new_site, shop__prices=gross, shop__rates="VAT = 20")
    assert new_site.command("sync").stdout == "added gross\n"
    write(new_site, shop__rates="VAT = 7.7")
    api = new_site.serve("--no-examples").admin
    answer = api.call("gross", {"net": 100})
    assert answer.result == 107.7
    assert answer["version"] == 2
    assert len(api.rows("changes", subject="gross")) == 2


def test_sync_publishes_a_function_only_if_it_fits_its_rules(new_site):
    def deploy(parameter, result):
        write(
            new_site,
            jobs=f"from toolcrib import tool\n@tool\ndef job({parameter}: int = 500): return {result}",
        )
        return new_site.command("sync").stdout

    new_site.settings["tool_modules"] = "jobs"
    write(new_site, jobs="from toolcrib import tool\n@tool\ndef job(n: int = 500): return 1")
    api = new_site.serve("--no-examples").admin
    api.patch("tools/job", {"rules": [{"when": "arguments.n > 100", "then": "deny"}]}).expect(200)
    assert api.call("job").refusal == (403, "denied_by_rule")
    assert api.call("job", {"n": 5}).result == 1
    assert deploy("n", 22) == "updated job\n"
    assert api.get("tools/job")["version"] == 2
    assert "held back job" in deploy("count", 3)
    assert api.get("tools/job")["version"] == 2
