"""Replaces the worker's loop with plain `eval`, so that only the operating system's confinement applies."""

import json
import os
import socket
import subprocess


def serve(channel):
    while True:
        expression = channel.receive(2**20).decode()
        try:
            outcome = {
                "value": repr(eval(expression, {"os": os, "socket": socket, "subprocess": subprocess}))
            }
        except Exception as error:
            outcome = {"error": type(error).__name__}
        channel.send(json.dumps(outcome).encode())
