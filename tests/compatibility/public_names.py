"""Lists everything that a program may rely on, as one line of text for each name or fact.

To print the list of a checkout that has a .venv: python -m tests.compatibility.public_names CHECKOUT
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.compatibility.checkouts import site_of
from tests.compatibility.openapi_names import openapi_names
from tests.compatibility.reply_names import field_paths, reply_names

# These are answered ahead of Django, so its resolver does not know them.
HEALTH_ROUTES = ("/healthz", "/readyz", "/metrics")
PLACEHOLDER = re.compile(r"<(?:(?P<converter>\w+):)?\w+>")


def public_names(site):
    """Starts the installation, which must be new, and returns its names."""
    admin = site.serve().admin
    found = introspect(site)
    names = set(found["names"])
    names.update(route_names(admin, [*found["routes"], *HEALTH_ROUTES]))
    names.update(openapi_names(admin.get("/api/schema").expect(200).body))
    names.update(reply_names(admin))
    for function, value in found["returned"].items():
        names.update(f"export {function}: returns {path}" for path in field_paths(value))
    return names


def introspect(site):
    python, manage = site.launcher
    command = [python, Path(__file__).with_name("introspection.py"), manage.parent]
    process = subprocess.run(command, env=site.environment(), cwd=site.folder, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def route_names(admin, patterns):
    """Learns each route's methods from its refusal of one that no route takes."""
    for pattern in patterns:
        answer = admin.request("TRACE", PLACEHOLDER.sub("1", pattern)).expect(405)
        # A placeholder's name is not public, but what it accepts is.
        route = PLACEHOLDER.sub(lambda match: f"<{match['converter'] or 'str'}>", pattern)
        # Django REST framework lists OPTIONS even where it refuses it.
        for method in set(answer.headers["Allow"].split(", ")) - {"OPTIONS"}:
            yield f"route {route} {method}"


def main(checkout):
    with tempfile.TemporaryDirectory() as folder:
        site = site_of(checkout, Path(folder))
        try:
            print(*sorted(public_names(site)), sep="\n")
        finally:
            site.stop()


if __name__ == "__main__":
    main(sys.argv[1])
