#!/usr/bin/env python3
"""The same commands as `toolcrib`."""

from toolcrib.cli import main

if __name__ == "__main__":
    main()
