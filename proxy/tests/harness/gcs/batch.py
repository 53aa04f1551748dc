"""The JSON API's batch of deletes, which `object_store` sends even to delete one object."""

import email
import json
import re
from collections.abc import Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from harness.gcs.documents import error
from harness.web import Refusal, Reply, Request

BATCH_PATH = "/batch/storage/v1"
BOUNDARY = "batch_reply"


def delete_batch(request: Request, delete: Callable[[str, str], object]) -> Reply:
    """`delete` takes a bucket and a key, and raises a `Refusal` if it fails."""
    heading = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    message = email.message_from_bytes(heading + request.body)
    if not message.is_multipart():
        raise error(400, "InvalidArgument", "A batch must be multipart/mixed.")
    body = ""
    parts: Any = message.get_payload()
    for part in parts:
        call = re.match(r"DELETE /storage/v1/b/([^/]+)/o/(\S+) ", part.get_payload())
        if call is None:
            raise error(501, "NotImplemented", "The stand-in takes only deletes in a batch.")
        try:
            delete(unquote(call[1]), unquote(call[2]))
            status = HTTPStatus.NO_CONTENT
            text = ""
        except Refusal as refusal:
            status = HTTPStatus(refusal.reply.status)
            text = json.dumps({"error": {"code": status.value, "message": status.phrase}})
        body += (
            f"--{BOUNDARY}\r\nContent-Type: application/http\r\n"
            f"Content-ID: <response-{part.get('Content-ID', '').strip('<>')}>\r\n\r\n"
            f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Length: {len(text)}\r\n\r\n"
            f"{text}\r\n"
        )
    headers = {"Content-Type": f"multipart/mixed; boundary={BOUNDARY}"}
    return Reply(200, headers, f"{body}--{BOUNDARY}--\r\n".encode())
