"""LFS files behind signed links."""

import hashlib
import hmac
import secrets
import time

from harness.web import Reply, Request, content

LINK_SECONDS = 3600


class Cdn:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.secret = secrets.token_bytes()

    def link(self, sha256: str, data: bytes) -> str:
        """A path and query that serve `data` for a while."""
        path = f"/lfs/{sha256}"
        self.files[path] = data
        expires = str(int(time.time()) + LINK_SECONDS)
        return f"{path}?Expires={expires}&Signature={self.signature(path, expires)}"

    def signature(self, path: str, expires: str) -> str:
        return hmac.new(self.secret, f"{path} {expires}".encode(), "sha256").hexdigest()

    def expire_links(self) -> None:
        self.secret = secrets.token_bytes()

    def answer(self, request: Request) -> Reply:
        expires = request.query.get("Expires", "")
        is_signed = request.query.get("Signature") == self.signature(request.path, expires)
        if not is_signed or int(expires) < time.time():
            body = b"<Error><Code>AccessDenied</Code><Message>Access denied</Message></Error>"
            return Reply(403, {"Content-Type": "text/xml"}, body)
        # As long as the file's SHA-256, and yet not it, like the real CDN's.
        etag = hashlib.sha256(request.path.encode()).hexdigest()
        headers = {"ETag": f'"{etag}"', "Content-Type": "application/octet-stream"}
        return content(request, self.files[request.path], headers)
