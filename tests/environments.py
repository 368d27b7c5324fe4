"""Environments for tests: a shortcut to build one, and a package index on loopback with tiny wheels."""

import base64
import hashlib
import io
import re
import tarfile
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.client import python_tool, unique

NO_PACKAGE = "nothing==1; python_version < '3'"


def wait_for_build(api, name, seconds=300):
    """Returns the environment's document once it is no longer building."""
    until = time.monotonic() + seconds
    while (document := api.get(f"environments/{name}").expect(200).body)["status"] == "building":
        assert time.monotonic() < until, document["log"]
        time.sleep(0.05)
    return document


def build(api, *packages, name=None, **fields):
    """Saves an environment, and returns its document once the build has succeeded or failed."""
    name = name or unique("environment")
    api.put(f"environments/{name}", {"packages": packages, **fields}).expect(200, 201)
    return wait_for_build(api, name)


def ready_environment(api, *packages, name=None, **fields):
    """Builds an environment from the index that the server is configured with, and returns its name."""
    document = build(api, *packages, name=name, **fields)
    assert document["status"] == "ready", document["log"]
    return document["name"]


def empty_environment(api, **fields):
    """Creates an environment at once and without an index, since its one package applies nowhere."""
    name = unique("environment")
    entry = {
        "name": name,
        "packages": [NO_PACKAGE],
        "locked": [NO_PACKAGE],
        "hashes": {"nothing==1": ["0" * 64]},
    }
    api.post("apply", {"environments": [entry | fields]}).expect(200)
    return name


def tool_in(environment, code, spec=None, **fields):
    """Returns the document of a Python tool that uses the environment."""
    document = python_tool(code, **fields)
    document["spec"] |= {"environment": environment, **(spec or {})}
    return document


def publish_in(api, environment, code, spec=None, name=None, **fields):
    """Publishes a Python tool that uses the environment, and returns its name."""
    document = tool_in(environment, code, spec, **fields)
    return api.put(f"tools/{name or unique('tool')}", document).expect(200, 201)["name"]


class PackageIndex(ThreadingHTTPServer):
    """A simple index. Give `url` to a server as UV_DEFAULT_INDEX."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        self.files = {}
        self.requests = []
        self.credentials = None  # If set to "user:password", a request without them is refused.
        self.is_down = False
        self.may_send_files = threading.Event()  # While this is clear, a download stalls.
        self.may_send_files.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.may_send_files.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A build that is stopped leaves in the middle of a request."""

    def add_wheel(
        self, name, version="1.0", code="", *, requires=(), files=None, tag="py3-none-any", python=None
    ):
        """Its module has VERSION, followed by `code`. Returns the name."""
        info = f"{name}-{version}.dist-info"
        metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
        metadata += [f"Requires-Python: {python}"] if python else []
        contents = {
            f"{name}/__init__.py": f"VERSION = {version!r}\n{code}",
            **(files or {}),
            f"{info}/METADATA": "\n".join(metadata) + "\n",
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        }
        contents[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*contents, f"{info}/RECORD"])
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as wheel:
            for path, content in contents.items():
                wheel.writestr(zipfile.ZipInfo(path), content, zipfile.ZIP_DEFLATED)
        self.files[f"{name}-{version}-{tag}.whl"] = archive.getvalue()
        return name

    def add_source(self, name, setup_code):
        """Adds a source distribution, which only its setup.py could build. Returns the name."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as source:
            member = tarfile.TarInfo(f"{name}-1.0/setup.py")
            member.size = len(setup_code.encode())
            source.addfile(member, io.BytesIO(setup_code.encode()))
        self.files[f"{name}-1.0.tar.gz"] = archive.getvalue()
        return name

    def sha256_of(self, file):
        return hashlib.sha256(self.files[file]).hexdigest()

    def downloads_of(self, name):
        return [path for path in self.requests if path.startswith(f"/files/{name}-")]


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._reply(405)

    def do_GET(self):
        index = self.server
        index.requests.append(self.path)
        sent = self.headers.get("Authorization", "").removeprefix("Basic ")
        if index.is_down:
            return self._reply(503)
        if index.credentials and base64.b64decode(sent).decode() != index.credentials:
            return self._reply(401)
        if self.path.startswith("/files/"):
            index.may_send_files.wait()
            content = index.files.get(self.path.removeprefix("/files/"))
            return self._reply(200, content, "application/octet-stream") if content else self._reply(404)
        project = re.sub("[-.]", "_", self.path.strip("/").rpartition("/")[2])
        links = [
            f'<a href="/files/{file}#sha256={index.sha256_of(file)}">{file}</a>'
            for file in list(index.files)
            if file.startswith(f"{project}-")
        ]
        return self._reply(200, "\n".join(links).encode()) if links else self._reply(404)

    def _reply(self, status, content=b"", media_type="text/html"):
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        """The index keeps its requests itself."""
