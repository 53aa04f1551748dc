//! The hit path's test: is this a plain, authorised read of an object?
//!
//! It never refuses anything. Whatever it doubts goes to the gate, which gives the proper error.

use awning_core::{ObjectName, Op, is_bucket_name};
use http::Method;
use http::request::Parts;
use percent_encoding::percent_decode_str;

use crate::access::Access;
use crate::operation::is_cacheable;
use crate::sigv4;

const MAX_KEY: usize = 1024;

pub(crate) fn recognise(access: &Access, request: &Parts) -> Option<(Op, ObjectName)> {
    let op = match (&request.method, request.uri.query()) {
        (&Method::GET, None | Some("x-id=GetObject")) => Op::GetObject,
        (&Method::HEAD, None) => Op::HeadObject,
        _ => return None,
    };
    let path = percent_decode_str(request.uri.path().strip_prefix('/')?).decode_utf8().ok()?;
    let name = match access.virtual_bucket(request) {
        Some(bucket) => ObjectName::new(bucket, &path),
        None => ObjectName::from_path(path.into_owned())?,
    };
    let is_plain = is_bucket_name(name.bucket())
        && (1..=MAX_KEY).contains(&name.key().len())
        && is_cacheable(&request.headers);
    let is_allowed = || {
        access.keys.is_empty()
            || sigv4::verify(access, request)
                .is_some_and(|key| access.authorize(Some(key), op, name.bucket(), name.key()).is_ok())
    };
    (is_plain && is_allowed()).then_some((op, name))
}
