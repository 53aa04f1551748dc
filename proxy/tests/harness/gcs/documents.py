"""The XML that Cloud Storage sends."""

from xml.sax.saxutils import escape

from harness.web import Refusal, Reply

DECLARATION = "<?xml version='1.0' encoding='UTF-8'?>"
NAMESPACE = "http://doc.s3.amazonaws.com/2006-03-01"
XML = {"Content-Type": "application/xml; charset=UTF-8"}


def elements(**values: object) -> str:
    """An element for each value that is not None."""
    given = {name: escape(str(value)) for name, value in values.items() if value is not None}
    return "".join(f"<{name}>{text}</{name}>" for name, text in given.items())


def document(root: str, inner: str, headers: dict[str, str] | None = None) -> Reply:
    body = f"{DECLARATION}<{root} xmlns='{NAMESPACE}'>{inner}</{root}>"
    return Reply(200, XML | (headers or {}), body.encode())


def error(status: int, code: str, message: str) -> Refusal:
    body = f"{DECLARATION}<Error>{elements(Code=code, Message=message)}</Error>"
    return Refusal(Reply(status, dict(XML), body.encode()))


def precondition_failed() -> Refusal:
    return error(412, "PreconditionFailed", "A precondition of the request did not hold.")
