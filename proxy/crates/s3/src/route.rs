//! What a request can be, by the names that the metrics and the access log use.

use awning_core::Op;
use http::{Method, Uri};

#[derive(Clone, Copy)]
pub(crate) enum Route {
    S3(Op),
    Training(Endpoint),
    /// Refused before its operation was known, or not on the allow-list.
    Unknown,
}

impl Route {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::S3(op) => op.name(),
            Self::Training(endpoint) => endpoint.name(),
            Self::Unknown => "Unknown",
        }
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Op::ALL.iter().copied().map(Self::S3).chain(Endpoint::ALL.map(Self::Training)).chain([Self::Unknown])
    }

    /// Its place in `all`.
    pub(crate) fn index(self) -> usize {
        match self {
            Self::S3(op) => op as usize,
            Self::Training(endpoint) => Op::ALL.len() + endpoint as usize,
            Self::Unknown => Op::ALL.len() + Endpoint::ALL.len(),
        }
    }
}

/// A training route. Each is a bare POST, which S3 has no use for, so a bucket may share its name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Endpoint {
    Job,
    Plan,
    Importance,
    Batch,
    Locate,
    Release,
    Keys,
    Stats,
    Close,
}

impl Endpoint {
    pub(crate) const ALL: [Self; 9] = [
        Self::Job,
        Self::Plan,
        Self::Importance,
        Self::Batch,
        Self::Locate,
        Self::Release,
        Self::Keys,
        Self::Stats,
        Self::Close,
    ];

    pub(crate) fn of(method: &Method, uri: &Uri) -> Option<Self> {
        let name = uri
            .path()
            .strip_prefix('/')
            .filter(|_| method == Method::POST && uri.query().is_none_or(str::is_empty))?;
        let is_named =
            |endpoint: &Self| endpoint.name().bytes().map(|byte| byte.to_ascii_lowercase()).eq(name.bytes());
        Self::ALL.into_iter().find(is_named)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Job => "Job",
            Self::Plan => "Plan",
            Self::Importance => "Importance",
            Self::Batch => "Batch",
            Self::Locate => "Locate",
            Self::Release => "Release",
            Self::Keys => "Keys",
            Self::Stats => "Stats",
            Self::Close => "Close",
        }
    }
}
