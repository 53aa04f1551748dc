//! s3s checks a request's signature, parses its path and names its operation.
//!
//! It sees only the head, and is stopped once it knows those things. Its own handling of bodies would
//! buffer whole chunks and forms, and turning a request into its types and back would lose what they
//! don't model.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use awning_core::{Error, Op, Result, is_bucket_name};
use awning_origin::xml;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::request::Parts;
use http::{Extensions, HeaderMap, Method, Uri};
use percent_encoding::percent_decode_str;
use s3s::access::{S3Access, S3AccessContext};
use s3s::auth::{Credentials, S3Auth, SecretKey};
use s3s::host::{S3Host, VirtualHost};
use s3s::route::S3Route;
use s3s::service::{S3Service, S3ServiceBuilder};
use s3s::validation::NameValidation;
use s3s::{Body, S3Request, S3Response, S3Result, s3_error};

use crate::access::{Access, Key};
use crate::route::Endpoint;
use crate::sigv4::{Authorization, unsigned_header};

pub(crate) struct Admitted<'a> {
    /// `None` on a port without keys.
    pub(crate) key: Option<&'a Key>,
    /// As s3s names it. Empty for a training route.
    pub(crate) op: String,
    pub(crate) bucket: String,
    pub(crate) object: String,
    /// Decoded, and without the parameters of a presigned URL.
    pub(crate) query: Vec<(String, String)>,
    pub(crate) is_presigned: bool,
}

#[derive(Clone, Default)]
struct Seen {
    access_key: Option<String>,
    op: String,
    bucket: String,
    object: String,
}

/// Carries what s3s found back out of it.
type Slot = Arc<OnceLock<Seen>>;

pub(crate) struct Gate {
    access: Arc<Access>,
    s3s: S3Service,
}

impl Gate {
    pub(crate) fn new(access: Arc<Access>) -> Self {
        let hooks = || Hooks(access.clone());
        let mut builder = S3ServiceBuilder::new(hooks());
        builder.set_auth(hooks());
        builder.set_access(hooks());
        builder.set_host(hooks());
        builder.set_route(hooks());
        builder.set_validation(hooks());
        Self { s3s: builder.build(), access }
    }

    pub(crate) async fn admit(&self, request: &Parts) -> Result<Admitted<'_>> {
        let is_form = |kind: &http::HeaderValue| {
            kind.as_bytes().to_ascii_lowercase().starts_with(b"multipart/form-data")
        };
        if request.method == Method::POST && request.headers.get(CONTENT_TYPE).is_some_and(is_form) {
            return Err(Error::not_implemented(
                "Uploads by form POST are not supported. Use a presigned PUT.",
            ));
        }
        let (mut query, mut head) = (parse_query(request.uri.query().unwrap_or_default())?, request.clone());
        if self.access.keys.is_empty() {
            strip_signature(&mut head)?;
        }
        let slot = Slot::default();
        head.extensions.insert(slot.clone());
        let refusal = self.s3s.call(http::Request::from_parts(head, Body::empty())).await;
        let Some(Seen { access_key, op, bucket, object }) = slot.get().cloned() else {
            let (head, body) = refusal.map_err(|error| Error::internal(format!("{error:?}")))?.into_parts();
            return Err(xml::error(head.status, &head.headers, &body.bytes().unwrap_or_default()));
        };

        let key = access_key.and_then(|access_key| self.access.key(&access_key));
        if key.is_some() {
            check_coverage(request, &query, &op)?;
        } else if !self.access.keys.is_empty() {
            return Err(Error::denied("This proxy has keys, so every request must be signed."));
        }
        let is_presigned = query.iter().any(|(name, _)| name == "Signature" || name == "X-Amz-Signature");
        query.retain(|(name, _)| !is_signature_param(name) && name != "x-id");
        Ok(Admitted { key, op, bucket, object, query, is_presigned })
    }
}

fn parse_query(query: &str) -> Result<Vec<(String, String)>> {
    let decode = |text: &str| match percent_decode_str(&text.replace('+', " ")).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(Error::new(400, "InvalidURI", "The query is not UTF-8.")),
    };
    let pairs = query
        .split('&')
        .filter(|pair| !pair.is_empty())
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let mut pairs =
        pairs.map(|(name, value)| Ok((decode(name)?, decode(value)?))).collect::<Result<Vec<_>>>()?;
    pairs.sort_by(|one, other| one.0.cmp(&other.0));
    // s3s and the origin might each believe a different one.
    match pairs.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => {
            Err(Error::new(400, "InvalidArgument", format!("The query gives {:?} twice.", pair[0].0)))
        }
        None => Ok(pairs),
    }
}

fn is_signature_param(name: &str) -> bool {
    let v4 = [
        "Algorithm",
        "Credential",
        "Date",
        "Expires",
        "SignedHeaders",
        "Signature",
        "Security-Token",
        "Content-Sha256",
    ];
    matches!(name, "AWSAccessKeyId" | "Expires" | "Signature" | "x-amz-security-token")
        || name.strip_prefix("X-Amz-").is_some_and(|rest| v4.contains(&rest))
}

/// With no keys there is nothing to check a signature against, and s3s would refuse it.
fn strip_signature(head: &mut Parts) -> Result<()> {
    head.headers.remove(AUTHORIZATION);
    if let Some(query) = head.uri.query() {
        let is_kept = |pair: &&str| !is_signature_param(pair.split('=').next().unwrap_or_default());
        let kept = query.split('&').filter(is_kept).collect::<Vec<_>>().join("&");
        let mut uri = head.uri.clone().into_parts();
        let path = [head.uri.path(), if kept.is_empty() { "" } else { "?" }, &kept].concat();
        uri.path_and_query = Some(path.parse().map_err(Error::internal)?);
        head.uri = Uri::from_parts(uri).map_err(Error::internal)?;
    }
    Ok(())
}

/// Refuses a valid signature that leaves part of the request open to change or replay.
fn check_coverage(request: &Parts, query: &[(String, String)], op: &str) -> Result<()> {
    if request.headers.get_all(AUTHORIZATION).iter().any(|value| !value.as_bytes().starts_with(b"AWS4-")) {
        // s3s checks no clock on a version 2 header, so one could be replayed for ever.
        return Err(unsupported());
    }
    let param = |name: &str| query.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str());
    if param("Signature").is_some() {
        // Version 2 signs every x-amz- header, but only some parameters: others could be added to the URL.
        let is_plain = matches!(
            Op::from_name(op),
            Some(
                Op::GetObject
                    | Op::HeadObject
                    | Op::PutObject
                    | Op::DeleteObject
                    | Op::UploadPart
                    | Op::HeadBucket
            ) | Some(
                Op::CreateMultipartUpload | Op::CompleteMultipartUpload | Op::ListObjects | Op::ListObjectsV2
            )
        );
        return if is_plain {
            Ok(())
        } else {
            Err(Error::invalid("This operation needs Signature Version 4."))
        };
    }
    let signed = match param("X-Amz-Signature") {
        Some(_) => param("X-Amz-SignedHeaders"),
        None => Authorization::of(&request.headers).map(|authorization| authorization.signed_headers),
    };

    match unsigned_header(request.headers.keys().map(|name| name.as_str()), signed.ok_or_else(unsupported)?) {
        Some(name) => Err(Error::denied("There were headers present in the request which were not signed.")
            .with("HeadersNotSigned", name)),
        None => Ok(()),
    }
}

fn unsupported() -> Error {
    Error::invalid("The authorization mechanism is not supported. Use AWS4-HMAC-SHA256 for the service s3.")
}

struct Hooks(Arc<Access>);

fn note(extensions: &Extensions, credentials: Option<&Credentials>, seen: Seen) {
    let seen = Seen { access_key: credentials.map(|it| it.access_key.clone()), ..seen };
    let _ = extensions.get::<Slot>().map(|slot| slot.set(seen));
}

impl s3s::S3 for Hooks {}

#[async_trait]
impl S3Auth for Hooks {
    async fn get_secret_key(&self, access_key: &str) -> S3Result<SecretKey> {
        let key = self
            .0
            .key(access_key)
            .ok_or_else(|| s3_error!(InvalidAccessKeyId, "The proxy has no such access key."))?;
        Ok(key.secret_key.as_str().into())
    }
}

#[async_trait]
impl S3Access for Hooks {
    async fn check(&self, context: &mut S3AccessContext<'_>) -> S3Result<()> {
        let seen = Seen {
            access_key: None,
            op: context.s3_op().name().to_owned(),
            bucket: context.s3_path().get_bucket_name().unwrap_or_default().to_owned(),
            object: context.s3_path().get_object_key().unwrap_or_default().to_owned(),
        };
        let credentials = context.credentials().cloned();
        note(context.extensions_mut(), credentials.as_ref(), seen);
        // s3s must go no further, since it was given no body.
        Err(s3_error!(NotImplemented))
    }
}

#[async_trait]
impl S3Route for Hooks {
    fn is_match(&self, method: &Method, uri: &Uri, _: &HeaderMap, _: &mut Extensions) -> bool {
        Endpoint::of(method, uri).is_some()
    }

    async fn check_access(&self, _: &mut S3Request<Body>) -> S3Result<()> {
        Ok(())
    }

    async fn call(&self, request: S3Request<Body>) -> S3Result<S3Response<Body>> {
        note(&request.extensions, request.credentials.as_ref(), Seen::default());
        Ok(S3Response::new(Body::empty()))
    }
}

impl S3Host for Hooks {
    /// Any name but one under `--domain` means path style.
    fn parse_host_header<'a>(&'a self, host: &'a str) -> S3Result<VirtualHost<'a>> {
        let name = host.split(':').next().unwrap_or_default();
        Ok(self.0.bucket_in_host(name).into_iter().fold(VirtualHost::new(host), VirtualHost::with_bucket))
    }
}

impl NameValidation for Hooks {
    fn validate_bucket_name(&self, name: &str) -> bool {
        is_bucket_name(name)
    }
}
