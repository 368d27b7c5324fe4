"""Points the tests' installations at another checkout, such as that of a release."""

from pathlib import Path

from tests.servers import Site


def site_of(checkout, folder, **settings):
    """Returns an installation that runs the checkout's code, with the Python in its .venv."""
    checkout = Path(checkout).resolve()
    site = Site(folder, **settings)
    site.launcher = [checkout / ".venv/bin/python", checkout / "manage.py"]
    return site
