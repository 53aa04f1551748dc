"""The replies under `/api/datasets` and `/api/models`."""

import base64
from urllib.parse import parse_qs, urlencode

from harness.hub.errors import error, json_reply
from harness.hub.repos import Commit, Entry, Repo
from harness.web import Reply, Request


def info(repo: Repo, commit: Commit, private: bool, gated: bool) -> Reply:
    return json_reply(
        {
            "id": repo.name,
            "author": repo.name.partition("/")[0],
            "sha": commit.sha,
            "lastModified": commit.time,
            "private": private,
            "gated": "manual" if gated else False,
            "disabled": False,
            "tags": [],
            "siblings": [{"rfilename": path} for path in commit.files],
        }
    )


def tree_page(request: Request, entries: list[Entry], page_size: int, endpoint: str) -> Reply:
    try:
        start = int(base64.b64decode(request.query.get("cursor", "")) or 0)
        limit = min(int(request.query.get("limit", page_size)), page_size)
    except ValueError:
        raise error(400, None, "Invalid cursor or limit") from None
    end = start + limit
    reply = json_reply(entries[start:end])
    if end < len(entries):
        cursor = base64.b64encode(str(end).encode()).decode()
        query = urlencode(request.query | {"limit": limit, "cursor": cursor})
        reply.headers["Link"] = f'<{endpoint}{request.path}?{query}>; rel="next"'
    return reply


def paths_info(request: Request, commit: Commit) -> Reply:
    paths = parse_qs(request.body.decode()).get("paths", [])
    return json_reply([commit.entries[path] for path in paths if path in commit.entries])
