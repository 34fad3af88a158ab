"""A loopback Hugging Face hub, with a deliberately slow Xet store."""

import hashlib
import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import constants

COMMIT, XET_HASH = "a" * 40, "b" * 64
CHUNK_BYTES, CHUNK_COUNT = 1 << 16, 400


class HubRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.asked.append(self.path)
        if self.path.startswith(("/v1/reconstructions/", "/xorb")):
            return self._serve_xet_store()
        repo = next((repo for repo in hub.repos if repo in self.path), None)
        if repo is None:
            return self._send_response(b"", 404)
        files, headers = hub.repos[repo], {}
        if "xet-read-token" in self.path:
            token = {"casUrl": hub.url, "accessToken": "test", "exp": int(time.time()) + 3600}
            names = ("X-Xet-Cas-Url", "X-Xet-Access-Token", "X-Xet-Token-Expiration")
            body, headers = json.dumps(token).encode(), dict(zip(names, token.values(), strict=True))
        elif "/resolve/" in self.path:
            body = files[name := self.path.rpartition("/")[2]]
            if name in hub.in_xet:
                route = f"{hub.url}/api/models/{repo}/xet-read-token/{COMMIT}"
                headers = {"X-Xet-Hash": XET_HASH, "X-Xet-Refresh-Route": route}
        elif "/tree/" in self.path:
            listing = [
                {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for name, data in files.items()
            ]
            body = json.dumps(listing).encode()
        else:
            body = json.dumps({"id": repo, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}).encode()
        return self._send_response(body, **headers)

    do_HEAD = do_GET

    def _serve_xet_store(self):
        """Serves one file of zeros, in uncompressed chunks that take 20 s to send."""
        chunk = (b"\0" + CHUNK_BYTES.to_bytes(3, "little")) * 2 + bytes(CHUNK_BYTES)
        if "reconstructions" in self.path:
            chunk_range, byte_range = (
                {"start": 0, "end": CHUNK_COUNT},
                {"start": 0, "end": CHUNK_COUNT * len(chunk) - 1},
            )
            reconstruction = {
                "offset_into_first_range": 0,
                "terms": [{"hash": XET_HASH, "unpacked_length": CHUNK_BYTES * CHUNK_COUNT, "range": chunk_range}],
                "fetch_info": {
                    XET_HASH: [{"range": chunk_range, "url": f"{self.server.url}/xorb", "url_range": byte_range}]
                },
            }
            is_first_range = self.headers.get("Range", "bytes=0-").startswith("bytes=0-")
            return self._send_response(json.dumps(reconstruction).encode(), 200 if is_first_range else 416)
        self.send_response(206)
        self.send_header("Content-Length", CHUNK_COUNT * len(chunk))
        self.end_headers()
        with suppress(ConnectionError):
            for _ in range(CHUNK_COUNT):
                self.wfile.write(chunk)
                self.server.sent += 1
                time.sleep(0.05)
        return self.server.transfer_ended.set()

    def _send_response(self, body, status=200, **headers):
        self.send_response(status)
        headers |= {"Content-Length": len(body), "ETag": hashlib.sha1(body).hexdigest(), "X-Repo-Commit": COMMIT}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *args):
        pass


@contextmanager
def serve_local_hub(repos, tmp_path, monkeypatch):
    """`repos` holds each repository's files by name. `asked` gathers the paths requested."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubRequestHandler) as hub:
        hub.repos, hub.asked, hub.in_xet, hub.url = repos, [], set(), f"http://127.0.0.1:{hub.server_port}"
        hub.sent, hub.transfer_ended = 0, threading.Event()
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        # For the process that downloads.
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.delenv("HF_HUB_DISABLE_XET", raising=False)
        yield hub
        hub.shutdown()
