"""Searching for tools, and the advice that an author gets on a description."""

import pytest

from tests.client import unique

CATALOG = {
    "getWeatherForecast": ("Tell what the skies will do.", "city"),
    "refund_order": ("Give a customer their money back for an order.", "order_id"),
    "list_orders": ("List a customer's orders.", "customer"),
    "lookup": ("Read one entry.", "isbn"),
    "stock_zh": ("查询仓库中商品的库存数量", "sku"),
    "price_fa": ("قیمت کالا را پیدا می‌کند", "sku"),
    "size_de": ("Ermittelt die Größe einer Lieferung", "sku"),
}


@pytest.fixture(scope="module")
def shopper(in_process_server):
    api = in_process_server.admin
    for name, (description, parameter) in CATALOG.items():
        api.tool(f"def f({parameter}: str): pass", name, description=description, tags=[name[-2:]])
    return api.user_of(*CATALOG)


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("what's the weather like tomorrow?", "getWeatherForecast"),
        ("refunding orders", "refund_order"),
        ("wether forcast for a city", "getWeatherForecast"),
        ("ISBN", "lookup"),
        ("还有多少库存", "stock_zh"),
        ("قيمت كالا", "price_fa"),
        ("GRÖSSE", "size_de"),
        ("list_orders", "list_orders"),
    ],
)
def test_the_best_match_comes_first(shopper, query, best):
    assert shopper.rows("tools", q=query)[0]["name"] == best


def test_a_search_sees_only_what_its_caller_may_call_now(api, shopper):
    assert shopper.rows("tools", q="course") == []
    assert shopper.rows("tools", q="?!") == []
    assert [row["name"] for row in shopper.rows("tools", q="sku", tag="fa")] == ["price_fa"]
    assert len(shopper.get("tools", q="orders", limit=1, provider="anthropic")["tools"]) == 1
    name = api.tool("def f(): pass", description="Feed the axolotl.")
    assert api.rows("tools", q="axolotl")[0]["name"] == name
    api.tool("def f(): pass", name, description="Feed the capybara.")
    assert api.rows("tools", q="axolotl") == []
    assert len(api.rows("tools", q="capybara")) == 1
    api.patch(f"tools/{name}", {"enabled": False})
    assert api.rows("tools", q="capybara") == []


def test_saving_gives_advice_and_never_refuses(api):
    advice = " ".join(
        api.save("def f(n: int): raise ToolError('no')", description="Does it.").expect(201)["advice"]
    )
    for words in ("vague", "no description: n", "the result", "when it fails"):
        assert words in advice
    good = "Weigh a parcel of zinc ingots. Returns kilograms, and fails for an unknown parcel."
    first = api.save("def f(): pass", unique("weigh"), description=good)
    assert first["advice"] == []
    assert first["name"] in api.save("def f(): pass", description=good + " Quickly.")["advice"][0]
