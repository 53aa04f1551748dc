"""The Hub's JSON replies and errors."""

import json

from harness.web import Refusal, Reply


def json_reply(value: object, status: int = 200) -> Reply:
    body = json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()
    return Reply(status, {"Content-Type": "application/json; charset=utf-8"}, body)


def error(status: int, code: str | None, message: str, commit: str | None = None) -> Refusal:
    reply = json_reply({"error": message}, status)
    reply.headers["X-Error-Message"] = message.encode("unicode_escape").decode()
    if code:
        reply.headers["X-Error-Code"] = code
    if commit:
        reply.headers["X-Repo-Commit"] = commit
    return Refusal(reply)


def repo_not_found(token: str | None) -> Refusal:
    """A private repository looks the same as one that does not exist."""
    if token is None:
        return error(401, None, "Invalid username or password.")
    return error(404, "RepoNotFound", "Repository not found")


def gated(kind: str, name: str, token: str | None) -> Refusal:
    restricted = f"Access to {kind} {name} is restricted"
    if token is None:
        advice = "You must have access to it and be authenticated to access it. Please log in."
        return error(401, "GatedRepo", f"{restricted}. {advice}")
    return error(403, "GatedRepo", f"{restricted} and you are not in the authorized list.")
