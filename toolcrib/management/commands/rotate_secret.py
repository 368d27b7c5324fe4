from typing import Any

from django.conf import settings
from django.core.management import CommandError

from executor.core.config import config
from toolcrib import data_folder, installation
from toolcrib.management.base import ToolcribCommand


class Command(ToolcribCommand):
    help = "Replace the generated secret key, and encrypt every connection with the new one."

    def handle(self, **options: Any) -> None:
        if config.secret_key and not config.old_secret_key:
            raise CommandError(
                "The key comes from the environment. Put the present one in TOOLCRIB_OLD_SECRET_KEY and the new "
                "one in TOOLCRIB_SECRET_KEY, then run this again."
            )
        if not config.secret_key:  # Otherwise preparing the database has already done it.
            with data_folder.locked():
                old, new = settings.SECRET_KEY, data_folder.new_secret_key()
                data_folder.write_secret_file(
                    new, old
                )  # After a crash here, the next command finishes the job.
                installation.rotate(old, new)
                data_folder.write_secret_file(new)
        self.stdout.write(
            "The secret key has been rotated. Restart every server; people will need to sign in again."
        )
