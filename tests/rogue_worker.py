"""Plays a worker whose code has escaped RestrictedPython: it sends the server whatever bytes the test asks for."""

import os

from executor.sandbox import worker


def serve(channel):
    def send_and_exit(pieces):
        for piece in pieces:
            channel.connection.sendall(bytes.fromhex(piece))
        os._exit(0)

    def describe(program, entry, honestly=worker._describe):
        last_line = program.source.split("\n")[-1]
        return send_and_exit([last_line[1:]]) if last_line.startswith("#") else honestly(program, entry)

    worker._call = lambda program, request, _: send_and_exit(request["arguments"]["pieces"])
    worker._describe = describe
    worker.serve(channel)
