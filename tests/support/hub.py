"""A stand-in for the Hugging Face hub on loopback, with one data set, which notes every request."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

ADDRESS, COMMIT = "hf://datasets/owner/shapes", "c" * 40


class Hub(ThreadingHTTPServer):
    def __init__(self, folder, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}
        self.requests, self.fetched_whole, self.bytes_sent, self.gated = [], [], 0, False
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        self.environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}", "HF_HOME": str(home)}
        self.environment |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": "1"}

    def python(self, *arguments, offline=False):
        """A process of its own, since the hub's client reads its settings when it is imported."""
        environment = self.environment | {"HF_HUB_OFFLINE": str(int(offline))}
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path, status, headers = self.server, unquote(urlsplit(self.path).path), 200, {"X-Repo-Commit": COMMIT}
        hub.requests.append(path)
        if "/owner/shapes" not in path:
            body, status, headers = b"{}", 404, {"X-Error-Code": "RepoNotFound"}
        elif "/resolve/" in path and hub.gated:  # anyone may list a gated data set's files
            body, status, headers = b"{}", 401, {"X-Error-Code": "GatedRepo"}
        elif "/resolve/" in path:
            body = hub.files[name := path.partition(f"{COMMIT}/")[2]]
            headers["ETag"] = hashlib.sha256(name.encode()).hexdigest()
            if span := self.headers["Range"]:
                first, last = map(int, span.removeprefix("bytes=").split("-"))
                body, status = body[first : last + 1], 206
            elif self.command == "GET":
                hub.fetched_whole.append(name)
        elif "/tree/" in path:
            listed = [{"type": "file", "path": name, "size": len(each), "oid": "0"} for name, each in hub.files.items()]
            body = json.dumps([{"type": "directory", "path": "data", "oid": "0"}, *listed]).encode()
        else:
            body = json.dumps({"id": "owner/shapes", "sha": COMMIT}).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            hub.bytes_sent += len(body)
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, home):
    with Hub(folder, home) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.shutdown()
