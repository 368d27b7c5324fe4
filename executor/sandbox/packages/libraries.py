"""How an environment's packages are imported, and what the sandbox knows about particular ones."""

import copy
import importlib
import io
import mimetypes
import os
import pkgutil
import sys
import sysconfig
import zoneinfo
from collections.abc import Callable
from pathlib import Path
from typing import Any

_VARIABLES = {
    "MPLBACKEND": "Agg",
    # Calls run side by side already, and a pool of threads would not survive the fork.
    **dict.fromkeys(
        ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS"), "1"
    ),
    "POLARS_MAX_THREADS": "1",
    **dict.fromkeys(("JE_ARROW_MALLOC_CONF", "_RJEM_MALLOC_CONF"), "background_thread:false"),
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # Its own allocator reserves more than the memory limit.
    # Without this and SLURM_MEM_PER_NODE, DuckDB fails on files under /proc, which it may not read.
    "SLURM_CPUS_ON_NODE": "1",
    "JOBLIB_MULTIPROCESSING": "0",
}
# Toolcrib has imported its own copies of these. An environment's packages need the versions that they came with.
_REPLACEABLE = ("annotated_types", "typing_extensions", "tzdata")

environment_name = ""
_defaults: dict[str, Any] = {}


def modules_to_import(packages: Path) -> list[str]:
    """List the top-level modules in a folder, without running any of them."""
    names = {module.name for module in pkgutil.iter_modules([str(packages)])} - sys.stdlib_module_names
    return sorted(name for name in names if name.isidentifier() and name[0] != "_" and name != "toolcrib")


def prepare_interpreter(environment: str, time_zones: Path, memory_bytes: int) -> None:
    global environment_name
    environment_name = environment
    os.environ.update(_VARIABLES, SLURM_MEM_PER_NODE=str(memory_bytes // 2**20))
    sys.argv[:] = ["tool"]
    zoneinfo.reset_tzpath([time_zones / "zoneinfo"])
    mimetypes.knownfiles.clear()  # It would fail on the machine's own tables, which it may not read.
    library = sysconfig.get_path("stdlib")
    sys.path[:] = [entry for entry in sys.path if entry.startswith(library) and "-packages" not in entry]


def add_to_path(packages: Path) -> None:
    """Put the packages after the standard library. Unlike `site`, this runs no .pth file."""
    sys.path.append(str(packages))
    replaced = set(modules_to_import(packages)).intersection(_REPLACEABLE)
    for name in [name for name in sys.modules if name.partition(".")[0] in replaced]:
        del sys.modules[name]


def import_and_warm_up(name: str) -> None:
    module = importlib.import_module(name)
    if name in _WARM_UPS:
        _WARM_UPS[name](module)


def _warm_up_numpy(numpy: Any) -> None:
    importlib.import_module("numpy.random")
    importlib.import_module("numpy.ma")
    numpy.linalg.inv(numpy.eye(200) @ numpy.eye(200))  # OpenBLAS maps a large buffer on first use.


def _warm_up_pandas(pandas: Any) -> None:
    frame = pandas.DataFrame([{"key": "a", "value": 1}])
    frame.groupby("key").agg(total=("value", "sum")).reset_index().to_dict("records")
    frame.to_csv()


def _warm_up_matplotlib(matplotlib: Any) -> None:
    pyplot = importlib.import_module("matplotlib.pyplot")  # This builds the list of fonts.
    figure, axes = pyplot.subplots()
    axes.bar(["a"], [1])
    figure.savefig(io.BytesIO(), format="png")
    pyplot.close(figure)


def _warm_up_pydantic(pydantic: Any) -> None:
    model = pydantic.create_model("Model", value=(int, pydantic.Field(ge=0)))
    pydantic.TypeAdapter(model).json_schema()


def _warm_up_threadpoolctl(threadpoolctl: Any) -> None:
    # scikit-learn uses it. It would fail on /proc/self/maps, and this makes it ask the dynamic linker instead.
    threadpoolctl._HAS_PROCFS = False


# Most of these libraries load much of themselves on first use, which each new worker would otherwise repeat.
_WARM_UPS: dict[str, Callable[[Any], None]] = {
    "matplotlib": _warm_up_matplotlib,
    "numpy": _warm_up_numpy,
    "pandas": _warm_up_pandas,
    "pydantic": _warm_up_pydantic,
    "threadpoolctl": _warm_up_threadpoolctl,
}


def _settings_tables() -> dict[str, dict[str, Any]]:
    """The libraries' own functions for a reset take milliseconds, so their tables are compared directly."""
    places = {"matplotlib": "rcParams", "pandas._config.config": "_global_config"}
    tables = {module: getattr(sys.modules.get(module), name, None) for module, name in places.items()}
    return {module: table for module, table in tables.items() if isinstance(table, dict)}


def note_defaults() -> None:
    for module, table in _settings_tables().items():
        _defaults[module] = copy.deepcopy(dict(dict.items(table)))
    if numpy := sys.modules.get("numpy"):
        _defaults["numpy"] = (numpy.geterr(), numpy.get_printoptions())


def reset() -> None:
    """Undo what ordinary code leaves behind in the common libraries."""
    if random := sys.modules.get("numpy.random"):
        random.seed()  # Otherwise every worker would also start from the template's state.
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
    if "numpy" in _defaults:
        errors, print_options = _defaults["numpy"]
        sys.modules["numpy"].seterr(**errors)
        sys.modules["numpy"].set_printoptions(**print_options)
    for module, table in _settings_tables().items():
        if module in _defaults and not _is_unchanged(table, _defaults[module]):
            dict.update(table, copy.deepcopy(_defaults[module]))


def _is_unchanged(table: dict[str, Any], defaults: dict[str, Any]) -> bool:
    try:
        return dict.__eq__(table, defaults) is True
    except ValueError:  # A setting holds an array.
        return False
