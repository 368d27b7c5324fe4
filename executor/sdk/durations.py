"""Writes durations in ISO 8601 form, such as P1DT2H30M."""

from datetime import timedelta
from decimal import Decimal


def iso_duration(duration: timedelta) -> str:
    return iso_seconds(Decimal(f"{duration // timedelta(microseconds=1)}e-6"))


def iso_seconds(total: Decimal) -> str:
    # This does no arithmetic on decimals, because a tool may have lowered their precision.
    whole, _, fraction = f"{total.copy_abs():f}".partition(".")
    minutes, seconds = divmod(int(whole), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    exact_seconds = f"{seconds}.{fraction}".rstrip("0").rstrip(".")
    time_part = f"{hours}H" if hours else ""
    # RFC 3339 lets no unit be skipped between two others.
    if minutes or (hours and exact_seconds != "0"):
        time_part += f"{minutes}M"
    if exact_seconds != "0" or not total:
        time_part += f"{exact_seconds}S"
    sign = "-" if total < 0 else ""
    date_part = f"{days}D" if days else ""
    return f"{sign}P{date_part}T{time_part}" if time_part else f"{sign}P{date_part}"
