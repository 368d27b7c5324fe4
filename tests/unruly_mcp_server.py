"""A stdio MCP server that misbehaves in ways that no SDK would allow. It starts in a few milliseconds."""

import json
import os
import signal
import subprocess
import sys
import time


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, arguments):
    """Returns the text of the result."""
    if name == "start_child":
        return json.dumps([os.getpid(), subprocess.Popen(["sleep", "600"]).pid])
    if name == "crash":
        with open(arguments["note"], "a") as note:
            note.write("ran\n")
        subprocess.Popen(["sleep", "600"])  # This keeps the output open.
        os._exit(3)
    if name == "rubbish":
        sys.stdout.buffer.write(b'\xff\xfe\n{"jsonrpc": "2.0"}\n[]\n\n')
        sys.stderr.write("x" * 200_000)
    if name == "half_an_emoji":
        return "Cut short \ud83d"
    if name == "hang":
        open(arguments["note"], "w").close()
        time.sleep(600)
    if name == "large":
        return "x" * arguments["size"]
    return json.dumps({"pid": os.getpid(), "environment": dict(os.environ), "arguments": sys.argv[1:]})


if "fails" in sys.argv:
    sys.exit(f"Cannot sign in with {os.environ['API_TOKEN']}")
if "stubborn" in sys.argv:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
print("Listening on stdio", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    if request["method"] == "initialize":
        info = {"name": "unruly", "version": "1"}
        send(
            id=request["id"], result={"protocolVersion": "2024-11-05", "capabilities": {}, "serverInfo": info}
        )
    elif request["method"] == "tools/call":
        answer = call(request["params"]["name"], request["params"].get("arguments"))
        send(id=request["id"], result={"content": [{"type": "text", "text": answer}]})
    elif request["method"] == "tools/list":
        send(id=request["id"], result={"tools": [], "nextCursor": "again"})
    elif "old" in sys.argv:
        sys.exit("Unknown method")
    else:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
if "stubborn" in sys.argv:
    time.sleep(600)
