//! The one error that crosses crates: what S3 would answer. Front ends render it as XML or JSON.

use std::borrow::Cow;
use std::fmt;

use http::{HeaderMap, StatusCode};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Error(Box<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    status: StatusCode,
    code: Cow<'static, str>,
    message: String,
    details: Vec<(String, String)>,
    headers: HeaderMap,
}

impl Error {
    pub fn new(status: u16, code: impl Into<Cow<'static, str>>, message: impl Into<String>) -> Self {
        Self(Box::new(Inner {
            status: StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            code: code.into(),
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
        Self::new(500, "InternalError", cause.to_string())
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

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self.status().as_u16(), 408 | 429 | 500 | 502..=504) || self.code() == "RequestTimeout"
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code(), self.message())
    }
}

impl std::error::Error for Error {}
