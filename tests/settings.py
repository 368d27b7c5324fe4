"""Settings for the in-process server and the type checker. The real servers that tests start have their own."""

import atexit
import os
import shutil
import tempfile

from tests.servers import PASSWORD

for _name in [name for name in os.environ if name.startswith("TOOLCRIB_")]:
    del os.environ[_name]
os.environ["TOOLCRIB_DATA_DIR"] = tempfile.mkdtemp(prefix="toolcrib-tests-")
os.environ["TOOLCRIB_ADMIN_PASSWORD"] = PASSWORD
os.environ["TOOLCRIB_LOG_CALLS"] = "0"
atexit.register(shutil.rmtree, os.environ["TOOLCRIB_DATA_DIR"], ignore_errors=True)

from toolcrib.settings import *  # noqa: E402, F403

# The real hasher is slow on purpose, and tests sign in many times.
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
