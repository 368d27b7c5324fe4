"""A program written against a release keeps working: the lists in names/ may only grow."""

import hashlib
from pathlib import Path

import pytest

from tests.compatibility.public_names import public_names
from tests.servers import Site

pytestmark = pytest.mark.slow

LISTS = Path(__file__).with_name("names")
RELEASE_DIGESTS = {"0.1.0.txt": "40adaf2b67d277282f69b43bf267cf9fd5ec4afe3f88cd81485b829944c50e22"}


def names_in(file):
    return {line for line in file.read_text().splitlines() if line and not line.startswith("#")}


def fail_if_any(names, advice):
    if names:
        pytest.fail("\n".join([advice, *sorted(names)]), pytrace=False)


@pytest.fixture(scope="module")
def present(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("names"))
    try:
        return public_names(site)
    finally:
        site.stop()


@pytest.mark.parametrize("release", RELEASE_DIGESTS)
def test_every_released_name_is_still_there(present, release):
    fail_if_any(
        names_in(LISTS / release) - present,
        "These were released, so programs rely on them. Restore them in the product:",
    )


def test_every_added_name_is_still_there(present):
    fail_if_any(
        names_in(LISTS / "additions.txt") - present,
        "These are listed in tests/compatibility/names/additions.txt, but the product lacks them:",
    )


def test_every_public_name_is_listed(present):
    listed = {name for file in LISTS.glob("*.txt") for name in names_in(file)}
    fail_if_any(
        present - listed,
        "These are new. If they are meant to be public, add these lines to "
        "tests/compatibility/names/additions.txt:",
    )


@pytest.mark.parametrize("release", RELEASE_DIGESTS)
def test_the_list_of_a_release_is_never_edited(release):
    digest = hashlib.sha256((LISTS / release).read_text().encode()).hexdigest()
    assert digest == RELEASE_DIGESTS[release]
