"""Restores what a release stored, without running any of Toolcrib's code.

Only two things are adjusted: the ports of the fake remote services, and periods that follow the clock.
"""

import base64
import contextlib
import hmac
import json
import re
import sqlite3
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
import redis
from cryptography.fernet import Fernet

from tests.compatibility import sample_data

SNAPSHOTS = Path(__file__).with_name("snapshots")
RELEASES = sorted(folder.name for folder in SNAPSHOTS.iterdir())


class Snapshot:
    def __init__(self, release, database, *, upstream, provider):
        self.folder = SNAPSHOTS / release / database
        self.facts = json.loads(self.read("facts.json"))
        former = self.facts["addresses"]
        self.new_addresses = {former["upstream"]: upstream.url, former["provider"]: provider.url}

    def read(self, name):
        return (self.folder / name).read_text("utf-8")

    @property
    def export(self):
        return self.readdressed(self.read("export.yaml"))

    def readdressed(self, text):
        return re.sub(r"http://127\.0\.0\.1:\d+", lambda match: self.new_addresses[match[0]], text)

    def restore(self, site):
        site.settings |= sample_data.SETTINGS
        site.admin_key = self.facts["keys"]["admin"]
        sample_data.install_files(site, self.facts["files"])
        (site.data / "secret-key").write_text(self.facts["secret_key"] + "\n")
        self.load_database(site)
        if "redis" in self.facts:
            self.load_redis(site)
        self.readdress_connections(site)
        renew_periods(site)

    def load_database(self, site):
        if url := site.settings.get("database_url"):
            with psycopg.connect(url) as database:
                database.execute(self.read("database.sql"))
        else:
            with contextlib.closing(sqlite3.connect(site.data / "toolcrib.sqlite3")) as database:
                database.executescript(self.read("database.sql"))

    def load_redis(self, site):
        with redis.Redis.from_url(site.settings["redis_url"]) as client:
            for key, value in self.facts["redis"].items():
                client.set(key, value, ex=timedelta(hours=1))

    def readdress_connections(self, site):
        """The API cannot do this, because it demands a connection's secrets again when its address changes."""
        key = hmac.digest(self.facts["secret_key"].encode(), b"connections", "sha256")
        cipher = Fernet(base64.urlsafe_b64encode(key))
        remote = site.sql("SELECT id, shown, sealed FROM registry_connection WHERE kind <> 'sql'")
        for row_id, shown, encrypted in remote:
            fields = self.readdressed(cipher.decrypt(encrypted).decode())
            site.sql(
                f"UPDATE registry_connection SET shown = '{self.readdressed(shown)}', "
                f"sealed = '{cipher.encrypt(fields.encode()).decode()}' WHERE id = {row_id}"
            )


def renew_periods(site):
    """Moves the quota into the present month, and keeps the rate limit's window and the sign-in open."""
    first_of_month = datetime.now(UTC).date().replace(day=1)
    next_month = (first_of_month + timedelta(days=31)).replace(day=1)
    for (key,) in site.sql("SELECT key FROM registry_ratewindow"):
        present_key = re.sub(r"\d{4}-\d\d-\d\d", next_month.isoformat(), key)
        site.sql(
            f"UPDATE registry_ratewindow SET key = '{present_key}', ends_at = {time.time() + 3600} WHERE key = '{key}'"
        )
    site.sql("UPDATE django_session SET expire_date = '2999-01-01 00:00:00'")
