//! The one error that crosses crates. The parts decide by its [`ErrorKind`]. The rest of it is for the client,
//! and front ends render that as XML or JSON.

use std::borrow::Cow;
use std::fmt;

use http::{HeaderMap, StatusCode};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The object, its bucket or the job does not exist.
    Missing,
    /// The object is not the version that was asked for.
    Changed,
    /// The object has none of the bytes that were asked for.
    OutOfRange,
    /// The request clashes with what exists.
    Conflict,
    /// The same request may succeed later.
    Transient,
    /// A fault in this process, which trying again will not mend.
    Internal,
    /// Any other refusal.
    Refused,
}

#[derive(Clone, Debug)]
pub struct Error(Box<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    kind: ErrorKind,
    status: StatusCode,
    code: Cow<'static, str>,
    message: String,
    details: Vec<(String, String)>,
    headers: HeaderMap,
}

impl Error {
    pub fn new(status: u16, code: impl Into<Cow<'static, str>>, message: impl Into<String>) -> Self {
        let code = code.into();
        let kind = match status {
            404 => ErrorKind::Missing,
            409 => ErrorKind::Conflict,
            412 => ErrorKind::Changed,
            416 => ErrorKind::OutOfRange,
            408 | 429 | 500 | 502..=504 => ErrorKind::Transient,
            _ if code == "RequestTimeout" => ErrorKind::Transient,
            _ => ErrorKind::Refused,
        };
        Self(Box::new(Inner {
            kind,
            status: StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            code,
            message: message.into(),
            details: Vec::new(),
            headers: HeaderMap::new(),
        }))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "InvalidRequest", message)
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(403, "AccessDenied", message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(413, "TooLarge", message)
    }

    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::new(500, "InternalError", cause.to_string()).of_kind(ErrorKind::Internal)
    }

    /// For an origin whose answer makes no sense.
    pub fn bad_gateway(message: impl Into<String>) -> Self {
        Self::new(502, "BadGateway", message)
    }

    pub fn not_implemented(message: impl Into<String>) -> Self {
        Self::new(501, "NotImplemented", message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(503, "ServiceUnavailable", message)
    }

    pub fn slow_down(message: impl Into<String>) -> Self {
        Self::new(503, "SlowDown", message)
    }

    pub fn no_such_key(key: &str) -> Self {
        Self::new(404, "NoSuchKey", "The specified key does not exist.").with("Key", key)
    }

    pub fn precondition(condition: &str) -> Self {
        Self::new(412, "PreconditionFailed", "At least one of the preconditions you specified did not hold.")
            .with("Condition", condition)
    }

    pub fn of_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Adds an element to the XML.
    pub fn with(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.details.push((name.into(), value.into()));
        self
    }

    /// Says at the start of the message what it concerns.
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.0.message = format!("{subject}: {}", self.0.message);
        self
    }

    pub fn with_headers(mut self, headers: HeaderMap) -> Self {
        self.0.headers.extend(headers);
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn status(&self) -> StatusCode {
        self.0.status
    }

    pub fn code(&self) -> &str {
        &self.0.code
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn details(&self) -> &[(String, String)] {
        &self.0.details
    }

    pub fn headers(&self) -> &HeaderMap {
        &self.0.headers
    }

    pub fn is_transient(&self) -> bool {
        self.kind() == ErrorKind::Transient
    }

    /// For an answer to a read of one version: whether the origin no longer has that version.
    pub fn is_version_gone(&self) -> bool {
        matches!(self.kind(), ErrorKind::Missing | ErrorKind::Changed | ErrorKind::OutOfRange)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code(), self.message())
    }
}

impl std::error::Error for Error {}
