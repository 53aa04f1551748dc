"""The exceptions that callers can catch. All survive pickling, to cross from a worker."""


class AwningError(Exception):
    """The proxy refused a request, or the package could not do what was asked.

    `code` is the proxy's error code, such as `AccessDenied`, and `status` its HTTP status.
    Both are `None` for an error that the proxy did not send.
    """

    def __init__(self, message: str, code: str | None = None, status: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


class UnavailableError(AwningError):
    """The proxy, or the origin behind it, stayed out of reach for the client's whole timeout."""


class SampleError(AwningError):
    """The sample named by `key` is missing, changed or undecodable."""

    def __init__(self, message: str, key: str = "", status: int | None = None) -> None:
        super().__init__(message, status=status)
        self.key = key
