//! `GetObject` and `HeadObject`: from their headers to the reader's query, or to the origin if the cache
//! cannot take them.

use awning_core::{Conditions, ObjectName, Op, RangeSpec, Result};
use awning_node::Node;
use awning_origin::{Request, Response};
use awning_reader::{Object, Query, Served};
use http::{HeaderMap, HeaderValue};

/// Whether the header, without its `x-amz-`, concerns only the way from the client to us.
pub(crate) fn ends_here(name: &str) -> bool {
    matches!(
        name,
        "date"
            | "content-sha256"
            | "security-token"
            | "user-agent"
            | "te"
            | "api-version"
            | "decoded-content-length"
            | "trailer"
    )
}

/// Any other `x-amz-` header, such as a customer's encryption key, may change the origin's answer.
pub(crate) fn is_cacheable_header(name: &str) -> bool {
    name.strip_prefix("x-amz-").is_none_or(|name| ends_here(name) || name == "checksum-mode")
}

pub(crate) fn is_range_or_condition(name: &str) -> bool {
    name == "range" || name.starts_with("if-")
}

pub(crate) struct ObjectRead {
    pub(crate) op: Op,
    pub(crate) name: ObjectName,
    /// Only its range and conditions.
    pub(crate) headers: HeaderMap,
    pub(crate) wants_checksum: bool,
}

pub(crate) enum Found {
    Object(Object),
    /// The origin's own reply.
    Uncached(Box<Response>),
}

impl ObjectRead {
    /// With `can_pass`, the caller writes to a plain socket itself.
    #[inline]
    pub(crate) async fn find(&self, node: &Node, can_pass: bool) -> Result<Found> {
        let mut query = Query { is_head: self.op == Op::HeadObject, can_pass, ..Query::default() };
        if !self.headers.is_empty() {
            query.range = RangeSpec::from_headers(&self.headers);
            query.conditions = Some(Box::new(Conditions::from_headers(&self.headers)));
        }
        match node.get(&self.name, &query).await? {
            Served::Object(object) => Ok(Found::Object(object)),
            Served::Bypass(_) => Ok(Found::Uncached(Box::new(Box::pin(self.ask_origin(node)).await?))),
        }
    }

    async fn ask_origin(&self, node: &Node) -> Result<Response> {
        let mut request = Request::new(self.op, self.name.bucket(), self.name.key());
        request.headers = self.headers.clone();
        if self.wants_checksum {
            request.headers.insert("x-amz-checksum-mode", HeaderValue::from_static("ENABLED"));
        }
        node.forward(request).await
    }
}
