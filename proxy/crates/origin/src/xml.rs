//! The few S3 documents that Awning reads, and a writer for those it makes. All others pass unread.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::ops::Range;

use awning_core::origin::{Listed, Page};
use awning_core::{Error, Meta, Result};
use http::{HeaderMap, StatusCode};
use percent_encoding::percent_decode_str;
use quick_xml::escape::unescape;
use quick_xml::events::Event;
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
        self.group(name, |writer| writer.escape(&text.to_string()))
    }

    fn escape(&mut self, text: &str) {
        for char in text.chars() {
            match char {
                '<' => self.0.push_str("&lt;"),
                '>' => self.0.push_str("&gt;"),
                '&' => self.0.push_str("&amp;"),
                // A parser would turn a raw carriage return into a line feed.
                ..' ' => _ = write!(self.0, "&#x{:X};", u32::from(char)),
                _ => self.0.push(char),
            }
        }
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
    #[serde(rename = "VersionId")]
    pub(crate) version: Option<String>,
    #[serde(rename = "ETag")]
    pub(crate) etag: Option<String>,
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

/// The reply to `DeleteObjects`.
pub(crate) fn deleted(outcomes: impl IntoIterator<Item = (String, Result<()>)>, is_quiet: bool) -> String {
    Writer::document("DeleteResult", |xml| {
        for (key, outcome) in outcomes {
            match outcome {
                Ok(()) if is_quiet => continue,
                Ok(()) => xml.group("Deleted", |xml| _ = xml.text("Key", key)),
                Err(error) => xml.group("Error", |xml| {
                    xml.text("Key", key).text("Code", error.code()).text("Message", error.message());
                }),
            };
        }
    })
}

/// The reply to a copy. `modified` is in seconds since 1970.
pub(crate) fn copied(root: &str, modified: u64, etag: &str) -> String {
    Writer::document(root, |xml| _ = xml.date("LastModified", modified).text("ETag", etag))
}

#[derive(Deserialize)]
pub(crate) struct Part {
    #[serde(rename = "PartNumber")]
    pub(crate) number: u32,
    #[serde(rename = "ETag")]
    pub(crate) etag: String,
}

/// The body of `CompleteMultipartUpload`.
pub(crate) fn parts(document: &[u8]) -> Result<Vec<Part>> {
    #[derive(Deserialize)]
    struct Parts {
        #[serde(rename = "Part")]
        parts: Vec<Part>,
    }
    let Parts { parts } = parse(document)?;
    if !parts.is_sorted_by(|one, next| one.number < next.number) {
        return Err(Error::new(400, "InvalidPartOrder", "The parts must be listed in ascending order."));
    }
    Ok(parts)
}

/// An element that holds only text: its name, that text, and where the text lies.
type Leaf<'a> = (&'a str, Cow<'a, str>, Range<usize>);

fn leaves(document: &str) -> Result<Vec<Leaf<'_>>> {
    let malformed =
        |error: quick_xml::Error| Error::bad_gateway(format!("The origin's XML is malformed: {error}"));
    let mut reader = quick_xml::Reader::from_str(document);
    let mut leaves = Vec::new();
    let mut start = None;
    loop {
        let before = reader.buffer_position() as usize;
        match reader.read_event().map_err(malformed)? {
            Event::Start(_) => start = Some(reader.buffer_position() as usize),
            Event::Empty(_) | Event::CData(_) => start = None,
            Event::End(_) if let Some(start) = start.take() => {
                let name =
                    document[before..reader.buffer_position() as usize].trim_matches(['<', '/', '>', ' ']);
                let text = unescape(&document[start..before]).map_err(|error| malformed(error.into()))?;
                leaves.push((name, text, start..before));
            }
            Event::Eof => return Ok(leaves),
            _ => {}
        }
    }
}

/// The texts of a reply's elements with these names.
pub(crate) fn texts(document: &[u8], names: &[&str]) -> Result<Vec<String>> {
    let document = String::from_utf8_lossy(document);
    let leaves = leaves(document.trim_start_matches('\u{feff}'))?.into_iter();
    Ok(leaves.filter(|(name, ..)| names.contains(name)).map(|(_, text, _)| text.into_owned()).collect())
}

/// The reply with new texts. `change` is given each element's name and text.
pub(crate) fn rewrite(document: &[u8], change: impl Fn(&str, &str) -> Option<String>) -> Result<String> {
    let document = String::from_utf8_lossy(document);
    let document = document.trim_start_matches('\u{feff}');
    let mut writer = Writer(String::new());
    let mut copied = 0;
    for (name, text, place) in leaves(document)? {
        if let Some(text) = change(name, &text) {
            writer.0.push_str(&document[copied..place.start]);
            writer.escape(&text);
            copied = place.end;
        }
    }
    Ok(writer.0 + &document[copied..])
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
    pub fn parse(document: &[u8]) -> Result<Self> {
        parse_reply(document)
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.buckets.items.retain(|bucket| keep(&bucket.name));
    }

    pub(crate) fn add<'a>(&mut self, names: impl Iterator<Item = &'a String>) {
        let bucket =
            |name: &String| Bucket { name: name.clone(), creation_date: "1970-01-01T00:00:00.000Z".into() };
        self.buckets.items.extend(names.map(bucket));
        self.buckets.items.sort_by(|one, other| one.name.cmp(&other.name));
    }

    pub fn write(&self) -> String {
        Writer::document("ListAllMyBucketsResult", |xml| {
            xml.group("Buckets", |xml| {
                for Bucket { name, creation_date } in &self.buckets.items {
                    xml.group("Bucket", |xml| _ = xml.text("Name", name).text("CreationDate", creation_date));
                }
            });
            self.continuation_token.iter().for_each(|token| _ = xml.text("ContinuationToken", token));
        })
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
    fn only_the_texts_that_are_changed_are_written_anew() {
        let document = b"<R><P><P>p/a&amp;b</P></P><E/><Key> p/&#xD;</Key><N></N></R>";
        let changed = rewrite(document, |name, text| (name != "N").then(|| text.replace("p/", "<")));
        assert_eq!(changed.unwrap(), "<R><P><P>&lt;a&amp;b</P></P><E/><Key> &lt;&#xD;</Key><N></N></R>");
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
