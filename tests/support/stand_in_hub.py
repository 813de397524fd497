"""A stand-in for the Hugging Face hub on loopback, which serves the files of one model."""

import hashlib
import http.server
import threading

NAME = "some/model"


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        revision, _, name = self.path.partition("/resolve/")[2].partition("/")
        commit = list(hub.commits)[-1] if revision == "main" else revision
        content = hub.commits.get(commit, {}).get(name)
        refusal = hub.refusal or (commit not in hub.commits and (404, "RevisionNotFound"))
        hub.requests.append(name)
        status, code = refusal or ((404, "EntryNotFound") if content is None else (200, None))
        body = content if status == 200 else b""
        self.send_response(status)
        headers = {
            "X-Error-Code": code,
            "X-Repo-Commit": not refusal and commit,
            "ETag": hashlib.sha256(body).hexdigest(),
            "Content-Length": str(len(body)),
        }
        for header in filter(headers.get, headers):
            self.send_header(header, headers[header])
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if name == hub.cut_off else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class StandInHub(http.server.HTTPServer):
    """`refusal` is a status and an error code to answer everything with.

    `cut_off` names a file of which only half is sent.
    """

    def __init__(self, monkeypatch, cache):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits, self.requests, self.refusal, self.cut_off = {}, [], None, None
        self.url = f"http://127.0.0.1:{self.server_port}"
        settings = {
            "ENDPOINT": self.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": self.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(cache),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def commit(self, files):
        self.commits[f"{len(self.commits) + 1:040x}"] = files

    def close(self):
        self.shutdown()
        self.server_close()
