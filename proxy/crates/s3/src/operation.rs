//! An admitted S3 request: its rights, and what of it the origin may see.

use awning_core::{Effect, Error, ObjectName, Op, Result};
use awning_origin::{Payload, Request, Response, copy_source, xml};
use http::header::{self, CONTENT_ENCODING};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::body::RequestBody;
use crate::gate::Admitted;
use crate::read::{Found, ObjectRead, ends_here, is_cacheable_header, is_range_or_condition};
use crate::reply::{self, Reply};
use crate::route::Route;
use crate::upload::Upload;
use crate::{Access, Service};

const OVERRIDES: [HeaderName; 6] = [
    header::CONTENT_TYPE,
    header::CONTENT_LANGUAGE,
    header::CONTENT_DISPOSITION,
    header::CONTENT_ENCODING,
    header::CACHE_CONTROL,
    header::EXPIRES,
];

/// What a request turned out to be, for the metrics and the log.
pub(crate) struct Subject {
    pub(crate) route: Route,
    pub(crate) object: Option<ObjectName>,
}

pub(crate) async fn answer(
    service: &Service,
    admitted: &Admitted<'_>,
    head: &Parts,
    body: RequestBody,
    subject: &mut Subject,
) -> Result<Reply> {
    let Admitted { key, bucket, object, .. } = admitted;
    let op = Op::from_name(&admitted.op).ok_or_else(|| {
        Error::not_implemented(format!(
            "Awning does not pass {} on. Send it to the origin with your own credentials.",
            admitted.op
        ))
    })?;
    *subject = Subject {
        route: Route::S3(op),
        object: (!bucket.is_empty()).then(|| ObjectName::new(bucket, object)),
    };
    service.access.authorize(*key, op, bucket, object)?;
    if op == Op::CreateBucket && !s3s::path::check_bucket_name(bucket) {
        return Err(Error::new(400, "InvalidBucketName", "The specified bucket is not valid.")
            .with("BucketName", bucket));
    }
    let mut request = Request::new(op, bucket, object);
    request.headers = passed_headers(&head.headers)?;
    let overrides = sort_query(admitted, &mut request)?;
    if request.headers.contains_key("x-amz-copy-source") {
        authorize_source(&service.access, admitted, &mut request)?;
    }

    let mut reply = match (op, &subject.object) {
        (Op::GetObject | Op::HeadObject, Some(name))
            if request.query.is_empty()
                && head.headers.keys().all(|name| is_cacheable_header(name.as_str())) =>
        {
            read(service, op, name, &head.headers).await?
        }
        (Op::GetObject | Op::HeadObject, _) => reply::uncached(service.node.forward(request).await?),
        (Op::ListBuckets, _) if key.is_some_and(|key| key.buckets.is_some()) => {
            let document = service.node.forward(request).await?.bytes().await?;
            let mut buckets = xml::Buckets::parse(&document)?;
            buckets.retain(|name| key.is_some_and(|key| key.may_read(name)));
            reply::passed(Response::xml(buckets.write()))
        }
        _ => {
            if op.method() == http::Method::PUT || op.method() == http::Method::POST {
                Upload::new(admitted, &head.headers, body, op != Op::CompleteMultipartUpload)?
                    .attach(&mut request, &service.buffers)
                    .await?;
            }
            if let (Op::DeleteObjects, Some(key), Payload::Whole(document)) = (op, key, &request.body) {
                xml::Delete::parse(document)?
                    .objects
                    .iter()
                    .try_for_each(|object| key.check_object(&object.key))?;
            }
            reply::passed(service.node.forward(request).await?)
        }
    };
    if reply.status().is_success() {
        reply.headers_mut().extend(overrides);
    }
    Ok(reply)
}

async fn read(service: &Service, op: Op, name: &ObjectName, given: &HeaderMap) -> Result<Reply> {
    let wants_checksum = given.get("x-amz-checksum-mode").is_some_and(|mode| mode == "ENABLED");
    let headers = given.iter().filter(|(name, _)| is_range_or_condition(name.as_str()));
    let headers = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
    Ok(
        match (ObjectRead { op, name: name.clone(), headers, wants_checksum })
            .find(&service.node, false)
            .await?
        {
            Found::Object(object) => reply::object(object, wants_checksum),
            Found::Uncached(response) => reply::uncached(*response),
        },
    )
}

/// Writes the source afresh, so that the origin reads the very name that was authorised.
fn authorize_source(access: &Access, admitted: &Admitted<'_>, request: &mut Request) -> Result<()> {
    let (source, version) = copy_source(&request.headers)?;
    if !awning_core::is_bucket_name(source.bucket()) {
        return Err(Error::new(400, "InvalidArgument", "x-amz-copy-source must be a URL-encoded bucket/key"));
    }
    access.authorize(admitted.key, Op::GetObject, source.bucket(), source.key())?;
    request.set_copy_source(source.bucket(), source.key(), version.as_deref())
}

/// Gives the request the parameters that belong to its operation, and returns the response overrides.
fn sort_query(admitted: &Admitted<'_>, request: &mut Request) -> Result<HeaderMap> {
    let mut overrides = HeaderMap::new();
    for (name, value) in &admitted.query {
        let overridden =
            OVERRIDES.into_iter().find(|header| name.strip_prefix("response-") == Some(header.as_str()));
        if request.op.takes_param(name) {
            request.query.push((name.clone(), value.clone()));
        } else if let Some(header) =
            overridden.filter(|_| matches!(request.op, Op::GetObject | Op::HeadObject))
        {
            let invalid =
                |_| Error::new(400, "InvalidArgument", format!("{name} is not a valid header value."));
            overrides.insert(header, HeaderValue::from_str(value).map_err(invalid)?);
        } else if request.op.effect() != Effect::Reads && !repeats_a_header(name, value, &request.headers) {
            // It may ask for an operation that s3s doesn't know, and took for a plainer one.
            return Err(Error::not_implemented(format!(
                "Awning does not support {name:?} in the query of {}.",
                request.op.name()
            )));
        }
    }
    Ok(overrides)
}

/// Presigners copy headers into the query. Some also add the checksum of a body that they never saw.
fn repeats_a_header(name: &str, value: &str, headers: &HeaderMap) -> bool {
    headers.get(name).is_some_and(|header| header == value) || name.contains("-checksum-")
}

fn passed_headers(headers: &HeaderMap) -> Result<HeaderMap> {
    let mut passed = HeaderMap::new();
    for (name, value) in headers {
        let keep = match name.as_str().strip_prefix("x-amz-") {
            // Clients send these two unasked, and neither gives anyone but the owners access.
            Some("acl") if value == "private" || value == "bucket-owner-full-control" => true,
            Some(rest)
                if matches!(rest, "acl" | "bypass-governance-retention") || rest.starts_with("grant-") =>
            {
                return Err(Error::not_implemented(format!(
                    "Awning does not use its own credentials for {name}."
                )));
            }
            Some(rest) => !ends_here(rest),
            None => {
                OVERRIDES.contains(name)
                    || matches!(name.as_str(), "range" | "content-md5")
                    || name.as_str().starts_with("if-")
            }
        };
        if keep && name != CONTENT_ENCODING {
            passed.append(name, value.clone());
        }
    }
    let encodings = headers
        .get_all(CONTENT_ENCODING)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    let own: Vec<_> =
        encodings.filter(|it| !it.trim_ascii().is_empty() && it.trim_ascii() != b"aws-chunked").collect();
    if !own.is_empty() {
        passed.insert(
            CONTENT_ENCODING,
            HeaderValue::from_bytes(own.join(&b',').trim_ascii()).map_err(Error::internal)?,
        );
    }
    Ok(passed)
}
