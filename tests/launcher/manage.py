"""The project's manage.py, with cheap password hashes. Real ones would take a third of the tests' time.

The examples in the docs, and the tests of an installed package, run the real command with the real cost.
"""

import sys
from pathlib import Path

from django.contrib.auth.hashers import PBKDF2PasswordHasher

sys.path[0] = str(Path(__file__).parents[2])
PBKDF2PasswordHasher.iterations = 1
# Hashing a stored password anew would end its sessions, which a real upgrade does not.
PBKDF2PasswordHasher.must_update = lambda self, encoded: False

if __name__ == "__main__":
    from toolcrib.cli import main

    main()
