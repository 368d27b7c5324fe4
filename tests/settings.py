"""Settings for the test process and the type checker. The servers that tests start have their own."""

import atexit
import os
import shutil
import tempfile

for _name in [name for name in os.environ if name.startswith("TOOLCRIB_")]:
    del os.environ[_name]
os.environ["TOOLCRIB_DATA_DIR"] = tempfile.mkdtemp(prefix="toolcrib-tests-")
atexit.register(shutil.rmtree, os.environ["TOOLCRIB_DATA_DIR"], ignore_errors=True)

from toolcrib.settings import *  # noqa: E402, F403
