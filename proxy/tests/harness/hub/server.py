"""Routes the Hub's requests, and checks who may make them and how often."""

import re
import threading
from collections.abc import Mapping
from typing import Self
from urllib.parse import quote, unquote, urlencode

from harness.hub import api, errors
from harness.hub.cdn import Cdn
from harness.hub.counts import Counts
from harness.hub.quota import Quota
from harness.hub.repos import Commit, File, Repo
from harness.web import Refusal, Reply, Request, Server, content

# A revision is one segment: a client must encode the slashes in `refs/convert/parquet`.
REPO = "(?P<name>[^/]+/[^/]+)"
REST = "(?P<revision>[^/]+)(?:/(?P<path>.*))?"
API = re.compile(f"/api/(?P<kind>dataset|model)s/{REPO}(?:/(?P<verb>[a-z-]+)/{REST})?")
RESOLVE = re.compile(f"/(?!api/)(?:(?P<kind>dataset)s/)?{REPO}/resolve/{REST}")
RESOLVE_CACHE = re.compile(f"/api/resolve-cache/(?P<kind>dataset|model)s/{REPO}/{REST}")


class Hub:
    """Serves from construction until `stop`, or the end of a `with`.

    A file goes to the CDN if it is binary, has a suffix such as `.parquet`, or has 10 MiB or more.
    """

    def __init__(self) -> None:
        self.page_size = 1000
        self.counts = Counts()
        self.cdn_authorizations: list[str] = []
        self.lock = threading.Lock()
        self.repos: dict[tuple[str, str], Repo] = {}
        self.gate_tokens: dict[str, str] = {}
        self.private_tokens: dict[str, str] = {}
        self.limit()
        self.cdn = Cdn()
        self.cdn_server = Server(self.answer_at_cdn)
        self.cdn_endpoint = self.cdn_server.url
        self.server = Server(self.answer)
        self.endpoint = self.server.url

    def commit(
        self, repo: str, files: Mapping[str, bytes], kind: str = "dataset", branch: str = "main"
    ) -> str:
        """Makes `files` the whole tree of the branch, and returns the commit's hash."""
        with self.lock:
            found = self.repos.setdefault((kind, repo), Repo(kind, repo))
            return found.commit(files, branch).sha

    def gate(self, repo: str, token: str) -> None:
        """Anybody may still list the repository, but only `token` reads its files."""
        self.gate_tokens[repo] = token

    def make_private(self, repo: str, token: str) -> None:
        self.private_tokens[repo] = token

    def limit(self, api: int = 500, resolvers: int = 3000, window: float = 300) -> None:
        """Starts new windows. The defaults are the Hub's limits for an anonymous user."""
        self.api_quota = Quota("api", api, window)
        self.resolver_quota = Quota("resolvers", resolvers, window)

    def expire_links(self) -> None:
        self.cdn.expire_links()

    def answer(self, request: Request) -> Reply:
        with self.lock:
            if route := RESOLVE_CACHE.fullmatch(request.path):
                self.counts.resolve_cache += 1
                return self.send_small_file(request, route)
            route = RESOLVE.fullmatch(request.path)
            quota = self.resolver_quota if route else self.api_quota
            try:
                if not quota.take():
                    self.counts.refused += 1
                    raise errors.error(429, None, f"You have reached the {quota.name} rate limit.")
                reply = self.resolve(request, route) if route else self.answer_api(request)
            except Refusal as refusal:
                reply = refusal.reply
            reply.headers |= quota.headers()
            return reply

    def answer_api(self, request: Request) -> Reply:
        self.counts.api += 1
        if route := API.fullmatch(request.path):
            repo = self.find_repo(request, route)
            commit = repo.at(unquote(route["revision"] or "main"))
            match request.method, route["verb"]:
                case "GET", "revision" | None if not route["path"]:
                    private = repo.name in self.private_tokens
                    return api.info(repo, commit, private, gated=repo.name in self.gate_tokens)
                case "GET", "tree":
                    recursive = request.query.get("recursive", "").lower() in ("true", "1")
                    entries = commit.tree(unquote(route["path"] or "").rstrip("/"), recursive)
                    return api.tree_page(request, entries, self.page_size, self.endpoint)
                case "POST", "paths-info":
                    return api.paths_info(request, commit)
        raise errors.error(404, None, "Sorry, we can't find the page you are looking for.")

    def resolve(self, request: Request, route: re.Match[str]) -> Reply:
        self.counts.resolves += 1
        repo, commit, file = self.find_file(request, route)
        headers = {"X-Repo-Commit": commit.sha, "Accept-Ranges": "bytes"}
        if file.lfs:
            status = 302
            location = self.cdn_endpoint + self.cdn.link(file.lfs["oid"], file.data)
            headers["X-Linked-ETag"] = f'"{file.lfs["oid"]}"'
            headers["X-Linked-Size"] = str(len(file.data))
        else:
            status = 307
            folder = f"/api/resolve-cache/{repo.kind}s/{repo.name}/{commit.sha}"
            query = urlencode({request.path: "", "etag": f'"{file.oid}"'})
            location = f"{folder}/{quote(file.path, safe='')}?{query}"
        headers |= {"Location": location, "Content-Type": "text/plain; charset=utf-8"}
        return Reply(status, headers, f"Redirecting to {location}".encode())

    def send_small_file(self, request: Request, route: re.Match[str]) -> Reply:
        _, commit, file = self.find_file(request, route)
        headers = {
            "ETag": f'"{file.oid}"',
            "X-Repo-Commit": commit.sha,
            "Content-Type": "text/plain; charset=utf-8",
        }
        return self.count_bytes(request, content(request, file.data, headers))

    def answer_at_cdn(self, request: Request) -> Reply:
        with self.lock:
            self.counts.cdn_requests += 1
            self.cdn_authorizations += request.headers.get_all("Authorization", [])
            return self.count_bytes(request, self.cdn.answer(request))

    def count_bytes(self, request: Request, reply: Reply) -> Reply:
        if request.method == "GET" and reply.status in (200, 206):
            self.counts.bytes += len(reply.body)
        return reply

    def find_repo(self, request: Request, route: re.Match[str]) -> Repo:
        repo = self.repos.get((route["kind"] or "model", unquote(route["name"])))
        if repo is None or self.private_tokens.get(repo.name) not in (None, request.bearer):
            raise errors.repo_not_found(request.bearer)
        return repo

    def find_file(self, request: Request, route: re.Match[str]) -> tuple[Repo, Commit, File]:
        repo = self.find_repo(request, route)
        if self.gate_tokens.get(repo.name) not in (None, request.bearer):
            raise errors.gated(repo.kind, repo.name, request.bearer)
        commit = repo.at(unquote(route["revision"]))
        return repo, commit, commit.file(unquote(route["path"] or ""))

    def stop(self) -> None:
        self.server.stop()
        self.cdn_server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
