//! The few S3 documents that Awning reads, and a writer for those it makes. All others pass unread.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use awning_core::origin::{Listed, Page};
use awning_core::{Error, Meta, Result};
use http::{HeaderMap, StatusCode};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

pub(crate) fn parse<T: DeserializeOwned>(document: &[u8]) -> Result<T> {
    quick_xml::de::from_reader(document)
        .map_err(|error| Error::new(400, "MalformedXML", format!("The XML is not what S3 expects: {error}")))
}

fn parse_reply<T: DeserializeOwned>(document: &[u8]) -> Result<T> {
    parse(document)
        .map_err(|error| Error::new(502, "BadGateway", format!("From the origin: {}", error.message())))
}

/// Writes a document. All text is escaped.
pub struct Writer(String);

impl Writer {
    pub fn document(root: &str, content: impl FnOnce(&mut Self)) -> String {
        // S3 gives its errors no namespace, and some clients depend on that.
        let namespace =
            if root == "Error" { "" } else { r#" xmlns="http://s3.amazonaws.com/doc/2006-03-01/""# };
        let mut writer = Self(format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<{root}{namespace}>"));
        content(&mut writer);
        writer.0 + "</" + root + ">"
    }

    pub fn group(&mut self, name: &str, content: impl FnOnce(&mut Self)) -> &mut Self {
        self.0.extend(["<", name, ">"]);
        content(self);
        self.0.extend(["</", name, ">"]);
        self
    }

    pub fn text(&mut self, name: &str, text: impl Display) -> &mut Self {
        self.group(name, |writer| {
            for char in text.to_string().chars() {
                match char {
                    '<' => writer.0.push_str("&lt;"),
                    '>' => writer.0.push_str("&gt;"),
                    '&' => writer.0.push_str("&amp;"),
                    // A parser would turn a raw carriage return into a line feed.
                    ..' ' => _ = write!(writer.0, "&#x{:X};", u32::from(char)),
                    _ => writer.0.push(char),
                }
            }
        })
    }

    /// `seconds` since 1970.
    pub(crate) fn date(&mut self, name: &str, seconds: u64) -> &mut Self {
        let date = OffsetDateTime::from_unix_timestamp(seconds as i64)
            .ok()
            .and_then(|date| date.format(&Rfc3339).ok());
        self.text(name, date.unwrap_or_default().replace('Z', ".000Z"))
    }
}

/// The error that a reply holds. A HEAD has no document, and a proxy in between may send HTML.
pub fn error(status: StatusCode, headers: &HeaderMap, document: &[u8]) -> Error {
    let mut fields: BTreeMap<String, String> = parse(document).unwrap_or_default();
    let reason = status.canonical_reason().unwrap_or("Unknown");
    let code = fields.remove("Code").unwrap_or_else(|| reason.replace(' ', ""));
    let message = fields.remove("Message").unwrap_or_else(|| format!("{reason}."));
    let kept = headers.iter().filter(|(name, _)| {
        let own = matches!(name.as_str(), "content-range" | "retry-after");
        own || (name.as_str().starts_with("x-amz-") && Meta::describes_object(name))
    });
    let error = Error::new(status.as_u16(), code, message)
        .with_headers(kept.map(|(name, value)| (name.clone(), value.clone())).collect());
    // These repeat the proxy's own request, which may hold its session token.
    fields.retain(|name, _| {
        !["CanonicalRequest", "StringToSign", "Token"].iter().any(|it| name.starts_with(it))
    });
    let plain = fields.into_iter().filter(|(name, _)| name.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    plain.fold(error, |error, (name, value)| error.with(name, value))
}

/// The reply to `ListObjectsV2`.
pub(crate) fn page(document: &[u8]) -> Result<Page> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Object {
        key: String,
        size: u64,
        #[serde(rename = "ETag", default)]
        etag: String,
        #[serde(default)]
        last_modified: String,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Document {
        #[serde(default)]
        contents: Vec<Object>,
        is_truncated: bool,
        next_continuation_token: Option<String>,
        encoding_type: Option<String>,
    }
    let Document { contents, is_truncated, next_continuation_token, encoding_type } = parse_reply(document)?;
    let listed = |Object { mut key, size, etag, last_modified }| {
        if encoding_type.as_deref() == Some("url") {
            key = percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned();
        }
        let modified = OffsetDateTime::parse(&last_modified, &Rfc3339).ok();
        Listed { key, size, etag, modified: modified.and_then(|date| date.unix_timestamp().try_into().ok()) }
    };
    match next_continuation_token.filter(|token| is_truncated && !token.is_empty()) {
        None if is_truncated => Err(Error::bad_gateway("The origin cut a listing without a token.")),
        next_token => Ok(Page { objects: contents.into_iter().map(listed).collect(), next_token }),
    }
}

/// The body of `DeleteObjects`.
#[derive(Deserialize)]
pub struct Delete {
    #[serde(rename = "Object")]
    pub objects: Vec<Keyed>,
    #[serde(rename = "Quiet", default)]
    pub(crate) quiet: bool,
}

#[derive(Deserialize)]
pub struct Keyed {
    #[serde(rename = "Key")]
    pub key: String,
}

impl Delete {
    pub fn parse(document: &[u8]) -> Result<Self> {
        let delete: Self = parse(document)?;
        if delete.objects.len() > 1000 {
            return Err(Error::new(400, "MalformedXML", "One request can delete at most 1,000 objects."));
        }
        Ok(delete)
    }
}

/// The reply to `ListBuckets`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Buckets {
    buckets: BucketList,
    continuation_token: Option<String>,
}

#[derive(Default, Deserialize)]
struct BucketList {
    #[serde(rename = "Bucket", default)]
    items: Vec<Bucket>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Bucket {
    name: String,
    creation_date: String,
}

impl Buckets {
    /// Writes the reply again, with only some of its buckets.
    pub fn filter(document: &[u8], keep: impl Fn(&str) -> bool) -> Result<String> {
        let Self { buckets, continuation_token } = parse_reply(document)?;
        Ok(Writer::document("ListAllMyBucketsResult", |xml| {
            xml.group("Buckets", |xml| {
                for Bucket { name, creation_date } in buckets.items.iter().filter(|bucket| keep(&bucket.name))
                {
                    xml.group("Bucket", |xml| _ = xml.text("Name", name).text("CreationDate", creation_date));
                }
            });
            continuation_token.iter().for_each(|token| _ = xml.text("ContinuationToken", token));
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_back_exactly_as_written() {
        let keys = [" a ", "<&>\"'", "line\r\nbreak", "\t", " & "];
        let document = Writer::document("Delete", |xml| {
            for key in keys {
                xml.group("Object", |xml| _ = xml.text("Key", key)).text("Other", 1);
            }
        });
        let parsed = Delete::parse(document.as_bytes()).unwrap();
        assert_eq!(parsed.objects.iter().map(|object| object.key.as_str()).collect::<Vec<_>>(), keys);
    }

    #[test]
    fn a_listing_is_decoded_once() {
        let page = page(
            b"<R><IsTruncated>false</IsTruncated><EncodingType>url</EncodingType><Contents><Key>a+b%2B%252F</Key>\
              <Size>3</Size><LastModified>1970-01-01T00:01:40.500Z</LastModified></Contents></R>",
        );
        let object = &page.unwrap().objects[0];
        assert_eq!((object.key.as_str(), object.modified), ("a b+%2F", Some(100)));
    }

    #[test]
    fn an_error_without_a_document_is_named_after_its_status() {
        assert_eq!(error(StatusCode::BAD_GATEWAY, &HeaderMap::new(), b"<html><p>").code(), "BadGateway");
    }
}

#[test]
fn an_error_leaves_out_what_it_repeats_of_the_request() {
    let document =
        b"<Error><Code>Denied</Code><CanonicalRequest>secret</CanonicalRequest><Key>k</Key></Error>";
    let error = error(StatusCode::FORBIDDEN, &HeaderMap::new(), document);
    assert!(error.details().iter().map(|(name, _)| name).eq(["Key"]));
}
