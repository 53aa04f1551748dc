//! `ListObjects` and `ListObjectsV2`, for the origins that do not speak S3 themselves.

use awning_core::origin::Listed;
use awning_core::{Error, Op, Result, encode_path};
use percent_encoding::percent_decode_str;

use crate::xml::Writer;
use crate::{Request, Response};

const LONGEST_PAGE: u32 = 1000;
/// How a token begins: one that holds the last key, and one that holds a store's own token.
const AFTER: &str = "1.";
const OF_STORE: &str = "2.";

pub(crate) struct Listing<'a> {
    request: &'a Request,
    pub(crate) prefix: &'a str,
    pub(crate) delimiter: &'a str,
    pub(crate) most: usize,
    /// The page begins after this key or common prefix, unless it has a `store_token`.
    pub(crate) after: String,
    pub(crate) store_token: Option<&'a str>,
}

/// Both lists are sorted.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) objects: Vec<Listed>,
    pub(crate) common_prefixes: Vec<String>,
    pub(crate) is_truncated: bool,
    pub(crate) store_token: Option<String>,
}

impl<'a> Listing<'a> {
    pub(crate) fn of(request: &'a Request) -> Result<Self> {
        let invalid = |message: &str| Error::new(400, "InvalidArgument", message);
        let param = |name: &str| request.param(name).unwrap_or_default();
        let most = request.param("max-keys").map_or(Ok(LONGEST_PAGE), str::parse);
        let most =
            most.map_err(|_| invalid("max-keys must be a whole number from 0."))?.min(LONGEST_PAGE) as usize;
        if !matches!(param("encoding-type"), "" | "url") {
            return Err(invalid("encoding-type must be url."));
        }
        let token = param("continuation-token");
        let store_token = token.strip_prefix(OF_STORE);
        let after = match token.strip_prefix(AFTER) {
            Some(key) => percent_decode_str(key).decode_utf8_lossy().into_owned(),
            None if token.is_empty() || store_token.is_some() => marker(request).to_owned(),
            None => return Err(invalid("The continuation token is not valid.")),
        };
        Ok(Self { request, prefix: param("prefix"), delimiter: param("delimiter"), most, after, store_token })
    }

    pub(crate) fn reply(&self, found: &Found) -> Response {
        let Found { objects, common_prefixes, is_truncated, store_token } = found;
        let (request, v2) = (self.request, self.request.op == Op::ListObjectsV2);
        let is_encoded = request.param("encoding-type") == Some("url");
        let show = |text: &str| if is_encoded { encode_path(text).to_string() } else { text.to_owned() };
        let last = objects.last().map(|it| &it.key).max(common_prefixes.last()).filter(|_| *is_truncated);
        let next_token = match store_token {
            Some(token) => Some(format!("{OF_STORE}{token}")),
            None => last.map(|key| format!("{AFTER}{}", encode_path(key))),
        };
        let optional = [
            ("Delimiter", Some(show(self.delimiter)).filter(|it| !it.is_empty())),
            ("EncodingType", is_encoded.then(|| "url".to_owned())),
            ("Marker", (!v2).then(|| show(marker(request)))),
            ("NextMarker", last.filter(|_| !v2).map(|key| show(key))),
            ("KeyCount", v2.then(|| (objects.len() + common_prefixes.len()).to_string())),
            ("StartAfter", Some(show(marker(request))).filter(|it| v2 && !it.is_empty())),
            (
                "ContinuationToken",
                request.param("continuation-token").filter(|it| !it.is_empty()).map(str::to_owned),
            ),
            ("NextContinuationToken", next_token.filter(|_| v2)),
        ];
        Response::xml(Writer::document("ListBucketResult", |xml| {
            xml.text("Name", &request.bucket).text("Prefix", show(self.prefix));
            xml.text("MaxKeys", self.most).text("IsTruncated", is_truncated);
            optional.iter().for_each(|(name, value)| _ = value.as_ref().map(|value| xml.text(name, value)));
            for Listed { key, size, etag, modified } in objects {
                xml.group("Contents", |xml| {
                    xml.text("Key", show(key)).date("LastModified", modified.unwrap_or(0)).text("ETag", etag);
                    xml.text("Size", size).text("StorageClass", "STANDARD");
                });
            }
            for prefix in common_prefixes {
                xml.group("CommonPrefixes", |xml| _ = xml.text("Prefix", show(prefix)));
            }
        }))
    }
}

fn marker(request: &Request) -> &str {
    request.param(if request.op == Op::ListObjectsV2 { "start-after" } else { "marker" }).unwrap_or_default()
}
