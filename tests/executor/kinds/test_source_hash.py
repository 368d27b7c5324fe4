"""A function tool's version follows the deployment's code that it uses, and no other."""

import dataclasses
import hashlib
import importlib
import sys

import pytest

from executor.core.config import config
from executor.kinds.functions import discovery
from tests.client import unique

TOOL = "from toolcrib import tool\n@tool\ndef gross(net: int): return net\n"


@pytest.fixture
def hash_of(tmp_path, monkeypatch):
    """Returns a function that deploys files, as a new process would find them, and returns the tool's hash."""

    def forget_modules():
        for name in [name for name in sys.modules if name.partition(".")[0] in ("shop", "helpers")]:
            del sys.modules[name]
        importlib.invalidate_caches()
        for module in (discovery, sys.modules.get("executor.kinds.functions.source_hash", discovery)):
            for member in vars(module).values():
                getattr(member, "cache_clear", lambda: None)()

    def deploy(files):
        folder = tmp_path / unique("deployment")
        for name, code in ({"shop/__init__.py": ""} | files).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(code)
        with monkeypatch.context() as patch:
            patch.syspath_prepend(folder)
            patch.setattr(discovery, "config", dataclasses.replace(config, tool_modules="shop.tools"))
            forget_modules()
            try:
                return discovery.functions()["gross"].spec["source_hash"]
            finally:
                forget_modules()

    return deploy


@pytest.mark.parametrize(
    ("code", "changed_file"),
    [
        ("from shop.rates import VAT", "shop/rates.py"),
        ("from .rates import VAT", "shop/rates.py"),
        ("from . import rates", "shop/rates.py"),
        ("import shop.rates", "shop/rates.py"),
        ("import shop", "shop/rates.py"),
        ("from shop import VAT", "shop/__init__.py"),
        ("from shop.between import VAT", "shop/rates.py"),
        ("from shop.without_init.rates import VAT", "shop/without_init/rates.py"),
        ("def later():\n    from shop.rates import VAT", "shop/rates.py"),
        ("import importlib\ndef later(name): importlib.import_module(name)", "shop/rates.py"),
        ("import helpers", "helpers.py"),
    ],
)
def test_a_change_to_an_imported_module_changes_the_hash(hash_of, code, changed_file):
    files = {"shop/tools.py": TOOL + code, "shop/between.py": "from .rates import VAT"}
    before = hash_of(files | {changed_file: "VAT = 20"})
    assert hash_of(files | {changed_file: "VAT = 20"}) == before
    assert hash_of(files | {changed_file: "VAT = 21"}) != before


def test_a_change_to_the_call_of_a_factory_changes_the_hash(hash_of):
    factory = "from toolcrib import tool\ndef make(vat):\n    def gross(net: int): return net + vat\n    return tool(gross)"
    hashes = {
        hash_of(
            {"shop/factory.py": factory, "shop/tools.py": f"from .factory import make\ngross = make({vat})"}
        )
        for vat in (20, 21)
    }
    assert len(hashes) == 2


def test_a_module_that_imports_only_libraries_has_the_hash_of_its_file(hash_of):
    code = TOOL + "import json, pydantic, executor.sdk\ntry: import absent\nexcept ImportError: pass"
    files = {"shop/tools.py": code, "shop/unused.py": "VAT = 20", "shop/__init__.py": "NAME = 'shop'"}
    assert hash_of(files) == hashlib.sha256(code.encode()).hexdigest()
