"""`toolcrib rotate_secret`."""

from typing import Any

from django.conf import settings
from django.core.management import CommandError

from executor.core.config import config
from toolcrib import data_folder, installation
from toolcrib.management.base import ToolcribCommand


class Command(ToolcribCommand):
    help = "Replace the generated secret key, and encrypt every connection and webhook with the new one."

    def handle(self, **options: Any) -> None:
        if config.secret_key and not config.old_secret_key:
            raise CommandError(
                "The key comes from the environment. Put the present one in TOOLCRIB_OLD_SECRET_KEY and the new "
                "one in TOOLCRIB_SECRET_KEY, then run this again."
            )
        # With keys from the environment, `installation.prepare` has already done the rotation.
        if not config.secret_key:
            with data_folder.locked():
                old_key = settings.SECRET_KEY
                new_key = data_folder.new_secret_key()
                # With both keys in the file, the next command finishes the rotation if this one crashes.
                data_folder.write_secret_file(new_key, old_key)
                installation.rotate(old_key, new_key)
                data_folder.write_secret_file(new_key)
        self.stdout.write(
            "The secret key has been rotated. Restart every server; people will need to sign in again."
        )
