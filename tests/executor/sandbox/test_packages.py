"""Tools in an environment that is really built, once, from the package index that this machine is set up with."""

import asyncio
import base64
import io
import os
import re
import signal
import textwrap
import zipfile

import pytest
import yaml
from mcp import Client
from mcp.client.oauth import BearerAuth

from tests.client import unique
from tests.environments import empty_environment, publish_in, ready_environment, tool_in
from tests.servers import ROOT, SECRET_KEY, Site, children, running_process_ids
from tests.upstream import Upstream, reply
from tests.waiting import wait_for

pytestmark = pytest.mark.slow

PAGE = b"<title>Tea</title><a href='/green'>Green <b>tea</b></a><a name='top'></a>"
DRAW_PDF = """
import io
import matplotlib.pyplot as plt
plt.figtext(0.1, 0.5, "Net 30 days")
plt.savefig(pdf := io.BytesIO(), format="pdf")
return pdf.getvalue()
"""


def function(body):
    return "def run(context: Context):\n" + textwrap.indent(body.strip(), "    ")


def run(api, body):
    return api.call(publish_in(api, "data", function(body)))


@pytest.fixture(scope="module")
def first(tmp_path_factory, postgres, redis):
    """A server that has applied the example file, with the example's website on loopback."""
    settings = {
        "database_url": postgres.migrated_database(),
        "redis_url": redis.url,
        "secret_key": SECRET_KEY,
    }
    site = Site(tmp_path_factory.mktemp("packages"), **settings)
    definitions = yaml.safe_load((ROOT / "examples/packages/data_tools.yaml").read_text())
    with Upstream() as website:
        website.answers(*[reply(body=PAGE, Content_Type="text/html")] * 10)
        definitions["connections"][0] |= {"url": website.url, "allow_private": True}
        try:
            server = site.serve()
            assert server.admin.get("tools/bar_chart").status == 404
            # The build could outlast one request, and the command would import the packages a second time.
            [environment] = definitions["environments"]
            ready_environment(server.admin, *environment["packages"], name=environment["name"])
            server.admin.post("apply", definitions).expect(200)
            yield server
        finally:
            site.stop()


@pytest.fixture(scope="module")
def second(first):
    """It shares the database, and has a data folder of its own with only the example's courses."""
    folder = first.site.folder / "second"
    folder.mkdir(mode=0o700)
    (folder / "courses.sqlite3").write_bytes((first.site.data / "courses.sqlite3").read_bytes())
    server = first.site.serve(data_dir=folder)
    arguments = {"values": {"a": 1}}
    wait_for(lambda: server.admin.call("bar_chart", arguments).status != 503, "the second build", 300)
    return server


@pytest.fixture
def api(first):
    return first.admin


@pytest.fixture(scope="module")
def calls(first):
    return {
        "weeks_by_level": {},
        "bar_chart": {"values": {"tea": 3, "coffee": 4.5}, "title": "Cups"},
        "make_workbook": {"rows": [{"item": "=1+1", "price": 4.25}]},
        "pdf_text": {"document": {"name": "terms.pdf", "data": run(first.admin, DRAW_PDF).result}},
        "page_links": {},
        "price_order": {"order": {"sku": "a-17", "quantity": 3, "unit_price": "0.10"}},
    }


def check_examples(results, png, workbook):
    assert results["weeks_by_level"] == [
        {"level": "advanced", "courses": 2, "weeks": 4.5},
        {"level": "beginner", "courses": 4, "weeks": 6.25},
        {"level": "intermediate", "courses": 2, "weeks": 5.0},
    ]
    assert results["pdf_text"] == ["Net 30 days"]
    assert results["page_links"] == {"title": "Tea", "links": [{"text": "Green tea", "href": "/green"}]}
    assert results["price_order"] == {"sku": "A-17", "total": "0.30"}
    assert base64.b64decode(png).startswith(b"\x89PNG")
    sheet = zipfile.ZipFile(io.BytesIO(base64.b64decode(workbook))).read("xl/worksheets/sheet1.xml")
    assert b"<v>4.25</v>" in sheet
    assert b"<f>" not in sheet


@pytest.mark.parametrize("which", ["first", "second"])
def test_the_examples_over_rest(request, which, calls):
    api = request.getfixturevalue(which).admin
    answers = {name: api.call(name, arguments) for name, arguments in calls.items()}
    results = {name: answer.result for name, answer in answers.items()}
    [chart], [workbook] = answers["bar_chart"]["attachments"], answers["make_workbook"]["attachments"]
    check_examples(results, chart["data"], workbook["data"])
    assert chart["media_type"] == "image/png"
    assert workbook["name"] == "rows.xlsx"


@pytest.mark.parametrize("which", ["first", "second"])
def test_the_examples_over_mcp(request, which, calls):
    api = request.getfixturevalue(which).admin

    async def call_all():
        async with Client(f"{api.url}/mcp", auth=BearerAuth(api.key)) as client:
            return {name: await client.call_tool(name, arguments) for name, arguments in calls.items()}

    answers = asyncio.run(call_all())
    assert not any(answer.is_error for answer in answers.values())
    blocks = {name: {block.type: block for block in answer.content} for name, answer in answers.items()}
    results = {name: yaml.safe_load(each["text"].text) for name, each in blocks.items() if "text" in each}
    check_examples(
        results, blocks["bar_chart"]["image"].data, blocks["make_workbook"]["resource"].resource.blob
    )


@pytest.mark.parametrize("which", ["first", "second"])
def test_a_program_calls_an_example(request, which):
    api = request.getfixturevalue(which).admin
    program = {"code": "sum(row['courses'] for row in tools.weeks_by_level())"}
    assert api.post("code", program).result == 8

    async def run_program():
        async with Client(f"{api.url}/mcp?mode=code", auth=BearerAuth(api.key)) as client:
            return await client.call_tool("run_code", program)

    assert yaml.safe_load(asyncio.run(run_program()).content[0].text)["result"] == 8


def test_a_model_gives_the_schema_and_checks_the_argument(api):
    order = api.get("tools/price_order")["parameters"]["properties"]["order"]
    assert order["properties"]["quantity"]["minimum"] == 1
    assert order["required"] == ["sku", "quantity", "unit_price"]
    answer = api.call("price_order", {"order": {"sku": "a17", "quantity": 1, "unit_price": 1}})
    assert answer.paths == ["order.sku"]
    assert "write it with a hyphen" in answer.error["message"]


ORDINARY = {
    "loc and query": (
        """
import pandas as pd
df = pd.DataFrame({"a": [1, 2, 3], "b": [0.5, None, 2.0]})
df.loc[df.a > 2, "b"] = 9
df.columns = ["a", "c"]
least = 1
return df.query("a > @least").eval("d = a * 2")
""",
        [{"a": 2, "c": None, "d": 4}, {"a": 3, "c": 9.0, "d": 6}],
    ),
    "times": (
        """
import pandas as pd
from dateutil import tz
at = pd.Timestamp("2030-07-01 12:00", tz="Europe/Paris")
days = pd.Series([1, 2], pd.to_datetime(["2030-01-01", "2030-01-03"])).resample("D").max()
return at, at.tz_convert(tz.gettz("Asia/Tokyo")), pd.NaT, days
""",
        [
            "2030-07-01T12:00:00+02:00",
            "2030-07-01T19:00:00+09:00",
            None,
            {"2030-01-01T00:00:00": 1.0, "2030-01-02T00:00:00": None, "2030-01-03T00:00:00": 2.0},
        ],
    ),
    "levels and large integers": (
        """
import pandas as pd
df = pd.DataFrame({"a": ["x"], "b": [1], "id": [2**63 + 1], "share": [0.5]})
return df.set_index(["a", "b"]), df.groupby(["a", "b"])["id"].max()
""",
        [[{"a": "x", "b": 1, "id": 2**63 + 1, "share": 0.5}], {'["x", 1]': 2**63 + 1}],
    ),
    "temporary files": (
        """
import os, tempfile
import pandas as pd
from openpyxl import Workbook, load_workbook
wb = Workbook()
ws = wb.active
ws.title = "One"
ws["A1"] = "n"
ws.append([7])
with tempfile.TemporaryDirectory() as folder:
    wb.save(path := os.path.join(folder, "a.xlsx"))
    return load_workbook(path).sheetnames, pd.read_excel(path)
""",
        [["One"], [{"n": 7}]],
    ),
    "plots of pandas and Pillow": (
        """
import pandas as pd
from PIL import Image
with pd.option_context("display.precision", 2):
    pd.Series([1, 2]).plot(title="$x^2$").figure.savefig("a.jpg", dpi=50)
with Image.open("a.jpg") as image:
    return image.size
""",
        [320, 240],
    ),
    "models": (
        """
from pydantic import BaseModel, PrivateAttr, computed_field, model_validator
class Box(BaseModel):
    class Config:
        str_strip_whitespace = True
    name: str
    inner: "Box | None" = None
    _checked: bool = PrivateAttr(False)
    @model_validator(mode="after")
    def check(self):
        self._checked = True
        return self
    @computed_field
    def checked(self) -> bool:
        return self._checked
return Box.model_validate_json('{"name": " a "}'), Box.__name__
""",
        [{"name": "a", "inner": None, "checked": True}, "Box"],
    ),
    "the standard library": (
        """
import asyncio, sqlite3
import pandas as pd
database = sqlite3.connect("a.db")
pd.DataFrame({"n": [1, 2]}).to_sql("t", database)
return pd.read_sql("SELECT sum(n) AS n FROM t", database), asyncio.run(asyncio.sleep(0, "done"))
""",
        [[{"n": 3}], "done"],
    ),
    "an optional import": ("try:\n    import yaml\nexcept ImportError:\n    return 'without'", "without"),
}


@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_code(api, case):
    body, expected = ORDINARY[case]
    assert run(api, body).result == expected


def test_what_the_code_logs_is_kept_with_what_it_prints(api):
    body = "import logging, sys\nprint('one')\nprint('two', file=sys.stderr)\nlogging.warning('three')"
    assert api.record(run(api, body))["output"] == "one\ntwo\nWARNING:root:three\n"


def test_a_returned_figure_is_answered_with_the_way_to_send_it(api):
    error = run(api, "import matplotlib.pyplot as plt\nreturn plt.figure()").error
    assert "call savefig(buffer)" in error["message"]


def test_a_call_starts_afresh_in_a_warm_worker(api):
    body = """
import os, random
import matplotlib.pyplot as plt, numpy as np, pandas as pd
state = [os.getpid(), os.listdir(), plt.get_fignums(), plt.rcParams["axes.facecolor"], pd.options.display.max_rows]
drawn = [np.random.rand(), random.random()]
np.random.seed(0), random.seed(0), plt.style.use("ggplot"), plt.figure(), os.mkdir("left"), os.chdir("left")
pd.options.display.max_rows = 3
return state, drawn
"""
    name = publish_in(api, "data", function(body))
    states, drawn = zip(*(api.call(name).result for _ in range(3)), strict=True)
    assert states[0][1:] == [[], [], "white", 60]
    assert states == (states[0],) * 3
    assert len({number for pair in drawn for number in pair}) == 6


def test_an_earlier_calls_memory_is_free_again(api):
    name = publish_in(api, "data", "TABLE = bytes(150 * 2**20)\ndef run(): return len(TABLE) // 2**20")
    assert [api.call(name).result for _ in range(3)] == [150] * 3


def test_threads_get_their_own_answers(api):
    echo = api.tool("def echo(n: int): return n")
    body = f"""
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(4) as pool:
    return list(pool.map(lambda n: context.call({echo!r}, {{"n": n}}), range(12)))
"""
    assert api.call(publish_in(api, "data", function(body), {"tools": [echo]})).result == list(range(12))


def test_a_thread_that_is_left_running_ends_with_its_worker(api):
    body = "import os, threading\nthreading.Timer(60, print).start()\nreturn os.getpid()"
    assert run(api, body).result not in running_process_ids()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("import numpy\nreturn numpy.ones(2**26).sum()", "256 MiB of memory"),
        ("open('a', 'wb').write(bytes(65 * 2**20))", "64 MiB or 256 files"),
    ],
)
def test_limits_are_named(api, body, cause):
    error = run(api, body).error
    assert error["code"] == "resource_limit"
    assert cause in error["message"]


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        (
            "import sklearn.cluster",
            "sklearn is not in the environment data. Add the package scikit-learn to it.",
        ),
        ("from acme import billing", "Add the package that provides acme to it."),
        ("import requests", "use context.http"),
        ("from toolcrib import call", "toolcrib.call is not available"),
        ("pd.DataFrame()", "pd is not defined"),
    ],
)
def test_a_missing_import_is_marked_on_its_line(api, statement, advice):
    answer = api.put(f"tools/{unique('tool')}", tool_in("data", function(f"pass\n{statement}")))
    [detail] = answer.error["details"]
    assert detail["line"] == 3
    assert advice in detail["message"]


def test_the_example_of_the_docs(api):
    section = (ROOT / "docs/python-tools.md").read_text().partition("\n## Packages\n")[2]
    name = publish_in(api, "data", re.search(r"```python\n(.*?)```", section, re.DOTALL)[1])
    assert api.call(name, {"sales": "region,amount\nnorth,2\nnorth,3"}).result == [
        {"region": "north", "amount": 5}
    ]


def test_a_killed_template_is_replaced(first, api):
    name = publish_in(api, empty_environment(api), function("import os\nreturn os.getpid()"))
    worker = api.call(name).result
    [(supervisor, template)] = [
        (supervisor, template)
        for supervisor in first.templates()
        for template in children(supervisor)
        if worker in children(template)
    ]
    os.kill(template, signal.SIGKILL)
    wait_for(lambda: not {supervisor, worker} & running_process_ids(), "the environment's processes to end")
    assert api.call(name).result != worker
