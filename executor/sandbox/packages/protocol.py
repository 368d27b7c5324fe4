"""What the server and an environment's supervisor share, besides the commands of the plain template."""

import enum

END_CALL = b"E"  # It comes with a process id, and empties that worker's folder. The answer is an AfterCall.
FOLDER_PREFIX = "toolcrib-sandbox-"
MAX_FILES = 256


class AfterCall(enum.IntEnum):
    KEEP = 0
    RETIRE = 1
    OVER_QUOTA = 2
