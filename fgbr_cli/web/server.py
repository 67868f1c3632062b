"""The editor's HTTP server. It listens on loopback and answers only the URL that it prints."""

import secrets
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import Any

import msgspec

from fgbr_cli.errors import FgbrError
from fgbr_cli.web.document import Draft
from fgbr_cli.web.editor import SceneEditor

_LOOPBACK_ADDRESS = "127.0.0.1"
_MAX_BODY_BYTES = 4 * 2**20
_STATIC_FILES = {
    "": ("editor.html", "text/html; charset=utf-8"),
    "editor.css": ("editor.css", "text/css; charset=utf-8"),
    "editor.js": ("editor.js", "text/javascript; charset=utf-8"),
}
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class EditorServer(ThreadingTCPServer):
    """Serves `editor` at `url`, whose path is a random token. Port 0 selects a free port."""

    daemon_threads = True
    allow_reuse_address = True

    def __init__(self, editor: SceneEditor, port: int = 0) -> None:
        try:
            super().__init__((_LOOPBACK_ADDRESS, port), _RequestHandler)
        except OSError as error:
            raise FgbrError(f"cannot listen on port {port}: {error.strerror}") from error
        self.editor = editor
        self.editor_lock = threading.Lock()
        self.token = secrets.token_urlsafe(24)
        port = self.server_address[1]
        self.allowed_hosts = {f"{_LOOPBACK_ADDRESS}:{port}", f"localhost:{port}"}
        self.url = f"http://{_LOOPBACK_ADDRESS}:{port}/{self.token}/"


class _RequestHandler(BaseHTTPRequestHandler):
    server: EditorServer
    timeout = 30  # seconds

    def handle(self) -> None:
        with suppress(ConnectionError):  # the tab was closed
            super().handle()

    def do_GET(self) -> None:
        resource = self._authorize()
        if resource in _STATIC_FILES:
            file_name, media_type = _STATIC_FILES[resource]
            self._send(files(__package__).joinpath("static", file_name).read_bytes(), media_type)
        elif resource == "background.jpg":
            self._send(self.server.editor.background_jpeg, "image/jpeg")
        elif resource == "scene":
            with self.server.editor_lock:
                self._send_json(self.server.editor.describe())
        elif resource is not None:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        resource = self._authorize()
        if resource is None:
            return
        editor, length = self.server.editor, self.headers.get("Content-Length", "")
        actions = {"preview": editor.preview, "save": editor.save}
        if resource not in actions:
            self.send_error(HTTPStatus.NOT_FOUND)
        elif not length.isdecimal() or len(length) > 10 or int(length) > _MAX_BODY_BYTES:
            self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        else:
            try:
                draft = msgspec.json.decode(self.rfile.read(int(length)), type=Draft)
                with self.server.editor_lock:
                    result = actions[resource](draft)
            except (FgbrError, msgspec.DecodeError, UnicodeDecodeError) as error:
                self._send_json({"error": str(error)}, HTTPStatus.UNPROCESSABLE_ENTITY)
            else:
                self._send_json(result)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: request lines contain the token."""

    def _authorize(self) -> str | None:
        """Return the path after the token, or answer 403 and return None.

        The Host check defeats DNS rebinding, and the Origin check requests from other pages.
        """
        host = self.headers.get("Host")
        token, separator, resource = self.path.removeprefix("/").partition("/")
        if (
            host in self.server.allowed_hosts
            and self.headers.get("Origin", f"http://{host}") == f"http://{host}"
            and secrets.compare_digest(token.encode(), self.server.token.encode())
            and separator
        ):
            return resource
        self.send_error(HTTPStatus.FORBIDDEN, explain="Open the address that fgbr scene printed")
        return None

    def _send_json(self, value: object, status: HTTPStatus = HTTPStatus.OK) -> None:
        self._send(msgspec.json.encode(value), "application/json", status)

    def _send(self, body: bytes, media_type: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(status)
        headers = {"Content-Type": media_type, "Content-Length": str(len(body))}
        for name, value in (headers | _RESPONSE_HEADERS).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
