"""The work that validating one value may take. A unit is about ten nanoseconds of the library's time."""

from executor.schemas.values import Size

# The library holds the interpreter's lock while it runs, so no single call of it may cost more than this.
MAX_LIBRARY_CALL = 20_000_000
STEP = 400  # Applying one subschema to one value in Python costs this.
_FOR_ANY_VALUE = 30_000_000
_FOR_EACH_PART = 2_500
MAX_WEIGHT_ALLOWED_FOR = 5_000


class TooCostly(Exception):
    """Validation was given up, so it is not known whether the value is valid."""


class Budget:
    def __init__(self, size: Size, weight: int) -> None:
        """`weight` is what the schema can cost the library for each part of a value."""
        self.remaining = _FOR_ANY_VALUE + size.parts * (_FOR_EACH_PART + min(weight, MAX_WEIGHT_ALLOWED_FOR))

    def spend(self, units: int) -> None:
        """Pay for work before it is done. Raises TooCostly if too little is left."""
        self.remaining -= units
        if self.remaining < 0:
            raise TooCostly
