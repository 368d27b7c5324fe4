name: add
kind: python
tags: [example]
spec:
  code: |
    def add(a: int | float, b: int | float):
        """Add two numbers.

        Args:
            a: The first number.
            b: The second number.
        """
        return a + b
tests:
  - {arguments: {a: 2, b: 3}, result: 5}
