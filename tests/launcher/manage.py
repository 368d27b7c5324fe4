"""The project's manage.py, with cheap password hashes. Real ones would take a third of the tests' time.

The examples in the docs, and the tests of an installed package, run the real command with the real cost.
"""

import sys
from pathlib import Path

from django.contrib.auth.hashers import PBKDF2PasswordHasher
from django.core.signals import request_started

sys.path[0] = str(Path(__file__).parents[2])
PBKDF2PasswordHasher.iterations = 1
# Hashing a stored password anew would end its sessions, which a real upgrade does not.
PBKDF2PasswordHasher.must_update = lambda self, encoded: False


def allow_more_sign_ins(**_):
    """All tests sign in from one address, and with cheap hashes they can reach the product's limit together."""
    from admin_ui.views import account  # It cannot be imported before Django is set up.

    account.ATTEMPTS_PER_ADDRESS = account.ATTEMPTS_PER_ADDRESS._replace(calls=10_000)


request_started.connect(allow_more_sign_ins)

if __name__ == "__main__":
    from toolcrib.cli import main

    main()
