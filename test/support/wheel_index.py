"""A wheel index on loopback, in the page format of PyTorch's own."""

import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

STUBS = Path(__file__).parent / "stub_torch"
#: With 403, and not 404, the answer for a package or a variant that the index does not have.
ACCESS_DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


def metadata(name, version, requires=()):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    return "\n".join([*lines, *(f"Requires-Dist: {line}" for line in requires), ""])


def wheel(name, version, requires=(), code=None):
    info = f"{name}-{version}.dist-info"
    content = {
        f"{name}/__init__.py": code or (STUBS / name / "__init__.py").read_text(),
        f"{info}/METADATA": metadata(name, version, requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    content[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*content, f"{info}/RECORD"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in content.items():
            archive.writestr(path, text)
    return buffer.getvalue()


class WheelIndex:
    def __init__(self):
        self.files = {}
        self.links = {}
        self.requests = []
        #: Statuses to answer with first, one request each.
        self.failures = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/whl"
        self.default_url = f"{self.origin}/simple"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add(
        self,
        name,
        version,
        requires=(),
        *,
        channel="nightly",
        tag="py3-none-any",
        code=None,
        pep658=True,
    ):
        """The channel `default` stands for the installer's own index, at `default_url`."""
        folders = {"release": "/whl/cpu", "default": "/simple"}
        folder = folders.get(channel, f"/whl/{channel}/cpu")
        filename = f"{name}-{version}-{tag}.whl"
        path = f"{folder}/{quote(filename)}"
        self.files[path] = wheel(name, version, requires, code)
        href = path if channel == "test" else self.origin + path
        if channel != "nightly":
            href += f"#sha256={hashlib.sha256(self.files[path]).hexdigest()}"
        attributes = ""
        if pep658:
            self.files[f"{path}.metadata"] = metadata(name, version, requires).encode()
            digest = hashlib.sha256(self.files[f"{path}.metadata"]).hexdigest()
            attributes = (
                f' data-dist-info-metadata="sha256={digest}" data-core-metadata="sha256={digest}"'
            )
        link = f'<a href="{href}"{attributes}>{filename}</a><br/>'
        self.links.setdefault(f"{folder}/{name}/", []).append(link)

    def add_night(self, day, pins=None, **options):
        """torch and torchvision of a day in December 2026, the latter pinning the day `pins`."""
        self.add("torch", f"2.17.0.dev202612{day:02}+cpu", **options)
        pin = f"torch==2.17.0.dev202612{pins or day:02}"
        self.add("torchvision", f"0.30.0.dev202612{day:02}+cpu", [pin])

    def _answer(self, path, agent):
        self.requests.append(path)
        if self.failures:
            return self.failures.pop(0), b""
        if agent.startswith("Python-urllib"):
            return 403, b""
        if path in self.links:
            links = "\n".join(sorted(self.links[path]))
            page = f"<!DOCTYPE html>\n<html><body>\n{links}\n</body></html>\n<!--TIMESTAMP 1-->"
            return 200, page.encode()
        if path.startswith("/simple/") and path not in self.files:
            return 404, b""
        return (200, self.files[path]) if path in self.files else (403, ACCESS_DENIED)

    def _handler(self):
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = index._answer(self.path, self.headers.get("User-Agent", ""))
                self.send_response(status)
                page = self.path.endswith("/")
                self.send_header("Content-Type", "text/html" if page else "binary/octet-stream")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            def do_HEAD(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        return Handler
