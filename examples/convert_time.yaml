name: convert_time
kind: python
tags: [example]
spec:
  code: |
    from datetime import datetime
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    from toolcrib import ToolError


    def convert_time(zone: str, moment: datetime | None = None):
        """Tell the local date and time in a time zone.

        Args:
            zone: An IANA time zone, such as Asia/Tokyo.
            moment: The moment to convert. Leave it out for now.
        """
        try:
            place = ZoneInfo(zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ToolError("not_found", f"No time zone is named {zone}. Use a name such as Europe/Paris.")
        local = moment.astimezone(place) if moment else datetime.now(place)
        return {"time": local.replace(microsecond=0), "weekday": local.strftime("%A")}
tests:
  - arguments: {zone: Asia/Tokyo, moment: "2030-01-31T20:00:00Z"}
    result: {time: "2030-02-01T05:00:00+09:00", weekday: Friday}
  - {arguments: {zone: Atlantis}, error: not_found}
