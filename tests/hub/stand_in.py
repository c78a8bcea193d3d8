"""A small Hub on loopback, with the routes that the real clients use to push and pull."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_standInTokenMarker"
USER = "someone"
_REPO = r"(?P<name>[^/]+/[^/]+)"
_API = re.compile(rf"/api/(?P<kind>models|datasets)/{_REPO}(/(?P<verb>[\w-]+)(/(?P<ref>[^/]+)(/(?P<path>.*))?)?)?")
_FILE = re.compile(rf"/((?P<kind>datasets)/)?{_REPO}/(?P<verb>resolve)/(?P<ref>[^/]+)/(?P<path>.+)")


def _digest(content):
    return hashlib.sha1(content).hexdigest()


@dataclass
class Repo:
    private: bool = False
    commits: dict = field(default_factory=dict)  # the files of each, by hash, the oldest first
    tags: dict = field(default_factory=dict)

    @property
    def files(self):
        return self.commits.get(self.resolve("main"), {})

    def resolve(self, ref):
        return next(reversed(self.commits), "0" * 40) if ref in (None, "main") else self.tags.get(ref, ref)

    def commit(self, files):
        sha = _digest(repr([len(self.commits), {name: _digest(data) for name, data in files.items()}]).encode())
        self.commits[sha] = self.files | files
        return sha


class StandInHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.models, self.datasets, self.refuses_commits = {}, {}, False
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def environment(self, home):
        """For a process that is to know no other Hub."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "GRADIO_ANALYTICS_ENABLED": "False",
        }


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content_Length": len(body), "ETag": f'"{_digest(body)}"'} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def refuse(self, status, code, **headers):
        self.reply({"error": code}, status, X_Error_Code=code, **headers)

    def route(self):
        path, body = unquote(urlsplit(self.path).path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        known = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if path == "/api/validate-yaml":
            return self.reply({})
        if path == "/api/repos/create":
            return self.create(json.loads(body)) if known else self.refuse(401, "InvalidToken")
        match = _API.fullmatch(path) or _FILE.fullmatch(path)
        repo = match and getattr(self.server, match["kind"] or "models").get(match["name"])
        if not repo or (not known and (repo.private or match["verb"] in ("commit", "tag"))):
            return self.refuse(404, "RepoNotFound")
        sha = repo.resolve(match["ref"])
        if repo.commits and sha not in repo.commits:
            return self.refuse(404, "RevisionNotFound")
        return self.answer(match["verb"], match["name"], repo, sha, match["path"], body)

    do_GET = do_HEAD = do_POST = route

    def create(self, asked):
        name = f"{asked['organization'] or USER}/{asked['name']}"
        status = 409 if name in self.server.models else 200
        self.server.models.setdefault(name, Repo(private=asked.get("visibility") == "private"))
        self.reply({"url": f"{self.server.url}/{name}"}, status)

    def answer(self, verb, name, repo, sha, path, body):
        files = repo.commits.get(sha, {})
        listing = [{"type": "file", "path": at, "size": len(data), "oid": _digest(data)} for at, data in files.items()]
        match verb:
            case None | "revision":
                siblings = [{"rfilename": at} for at in files]
                self.reply({"id": name, "sha": sha, "private": repo.private, "siblings": siblings})
            case "resolve" if path in files:
                self.reply(files[path], X_Repo_Commit=sha)
            case "tree" if not path:
                self.reply(listing)
            case "paths-info":
                self.reply([entry for entry in listing if entry["path"] in re.split("[=&]", unquote(body))])
            case "refs":
                tags = [{"name": tag, "ref": f"refs/tags/{tag}", "targetCommit": at} for tag, at in repo.tags.items()]
                self.reply({"branches": [], "converts": [], "tags": tags})
            case "tag":
                repo.tags[json.loads(body)["tag"]] = sha
                self.reply({})
            case "preupload":  # `regular` keeps the client away from LFS and Xet
                asked = json.loads(body)["files"]
                self.reply({"files": [one | {"uploadMode": "regular", "shouldIgnore": False} for one in asked]})
            case "commit" if self.server.refuses_commits:
                self.refuse(403, "StorageFull")
            case "commit":
                added = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
                sha = repo.commit({one["path"]: base64.b64decode(one["content"]) for one in added})
                self.reply({"commitUrl": f"{self.server.url}/{name}/commit/{sha}", "commitOid": sha})
            case _:
                self.refuse(404, "EntryNotFound", X_Repo_Commit=sha)
