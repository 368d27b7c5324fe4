"""Fills a new installation of a release through its API and commands, and saves what it stored.

Usage: python -m tests.compatibility.make_snapshot CHECKOUT tests/compatibility/snapshots/VERSION

The checkout needs a .venv. Every key and secret in a snapshot belongs to that discarded installation.
"""

import contextlib
import json
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import redis

from tests.compatibility import sample_data
from tests.compatibility.checkouts import site_of
from tests.provider import Provider
from tests.servers import Postgres, Redis
from tests.upstream import Upstream


def output_of(site, *command):
    process = site.command(*command)
    assert process.returncode == 0, process.stderr
    return process.stdout


def fill(site, upstream, provider, broker):
    """Returns what a test must know to use the data: keys, ids, and the release's own replies."""
    sample_data.install_files(site, sample_data.FILES)
    server = site.serve("--no-examples")
    facts = sample_data.add_definitions(server.admin, upstream, provider)
    facts |= sample_data.add_access(server.admin)
    facts |= sample_data.add_calls(server, facts["keys"], provider)
    server.stop()
    # With a broker but no worker, long calls stay in the queue.
    server = site.serve(broker_url=broker.url)
    facts |= sample_data.add_queued_calls(server, facts["keys"])
    server.stop()
    return facts | {
        "checkpoint": output_of(site, "audit", "verify").split()[-1],
        "secret_key": (site.data / "secret-key").read_text().strip(),
        "files": sample_data.FILES,
    }


def dump_sqlite(site):
    with contextlib.closing(sqlite3.connect(site.data / "toolcrib.sqlite3")) as database:
        return "\n".join(database.iterdump())


def dump_postgres(site, postgres):
    command = [postgres.bin / "pg_dump", "--inserts", "--no-owner", site.settings["database_url"]]
    dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    # Comments, psql's own commands and session settings would tie the dump to one version of PostgreSQL.
    return "\n".join(line for line in dump.splitlines() if line and not line.startswith(("--", "\\", "SET ")))


def dump_redis(server):
    with redis.Redis.from_url(server.url, decode_responses=True) as client:
        return {key: client.get(key) for key in sorted(client.keys("toolcrib:*"))}


def save(folder, site, dump, facts):
    folder.mkdir(parents=True)
    (folder / "database.sql").write_text(dump + "\n")
    (folder / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
    (folder / "export.yaml").write_text(output_of(site, "export"))


def main(checkout, destination):
    with contextlib.ExitStack() as stack:
        upstream = stack.enter_context(Upstream())
        provider = stack.enter_context(Provider())
        redis_server = Redis()
        stack.callback(redis_server.stop)
        postgres = Postgres()
        stack.callback(postgres.remove)

        def new_site(**settings):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            site = site_of(checkout, folder, **sample_data.SETTINGS, **settings)
            stack.callback(site.stop)
            return site

        site = new_site()
        facts = fill(site, upstream, provider, redis_server)
        save(Path(destination, "sqlite"), site, dump_sqlite(site), facts)

        site = new_site(database_url=postgres.new_database(), redis_url=redis_server.url)
        facts = fill(site, upstream, provider, redis_server)
        facts["redis"] = dump_redis(redis_server)
        save(Path(destination, "postgres"), site, dump_postgres(site, postgres), facts)


if __name__ == "__main__":
    main(*sys.argv[1:])
