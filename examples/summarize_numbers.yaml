name: summarize_numbers
kind: python
tags: [example]
cache: {ttl_seconds: 300, scope: shared}
spec:
  code: |
    import statistics
    from typing import Annotated

    from annotated_types import MinLen


    def summarize_numbers(values: Annotated[list[float], MinLen(1)]):
        """Give the count, sum, mean, median, range and standard deviation of some numbers.

        Args:
            values: The numbers.
        """
        return {
            "count": len(values),
            "sum": sum(values),
            "mean": statistics.fmean(values),
            "median": statistics.median(values),
            "min": min(values),
            "max": max(values),
            "stdev": statistics.stdev(values) if len(values) > 1 else None,
        }
tests:
  - arguments: {values: [2, 4, 6]}
    result: {count: 3, sum: 12, mean: 4, median: 4, min: 2, max: 6, stdev: 2}
