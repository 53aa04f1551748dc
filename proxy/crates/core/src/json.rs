//! JSON bodies and errors, as both ports read and write them.

use std::borrow::Cow;

use serde::de::DeserializeOwned;

use crate::{Error, Result, blocking};

/// An error names the field. Python's `NaN` and `Infinity` read as `null`.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Error::invalid("the body must be a JSON object in UTF-8"));
    }
    // Only a body that fails pays for the rewrite and for tracking the path.
    serde_json::from_slice(body).or_else(|_| {
        let body = without_non_finite(body);
        let mut reader = serde_json::Deserializer::from_slice(&body);
        let value = serde_path_to_error::deserialize(&mut reader)
            .map_err(|error| Error::invalid(error.to_string()))?;
        reader.end().map(|()| value).map_err(|error| Error::invalid(error.to_string()))
    })
}

/// Parses a long body away from the threads that serve hits.
pub async fn parse_aside<T: DeserializeOwned + Send + 'static>(body: bytes::Bytes) -> Result<T> {
    if body.len() <= 32 << 10 { parse(&body) } else { blocking(move || parse(&body)).await }
}

fn without_non_finite(body: &[u8]) -> Cow<'_, [u8]> {
    let (mut clean, mut copied, mut at, mut in_string) = (Vec::new(), 0, 0, false);
    while let Some(&byte) = body.get(at) {
        let word =
            ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| body[at..].starts_with(word.as_bytes()));
        match (byte, word) {
            (b'\\', _) if in_string => at += 1,
            (b'"', _) => in_string = !in_string,
            (_, Some(word)) if !in_string => {
                clean.extend([&body[copied..at], b"null"].concat());
                at += word.len() - 1;
                copied = at + 1;
            }
            _ => {}
        }
        at += 1;
    }
    if copied == 0 { body.into() } else { [&clean, &body[copied..]].concat().into() }
}

pub fn error(error: &Error) -> String {
    serde_json::json!({"error": {"code": error.code(), "message": error.message()}}).to_string()
}

#[test]
fn non_finite_numbers_become_null_but_text_stays() {
    let parsed: serde_json::Value = parse(br#"{"a\"NaN": [NaN, -Infinity, 1, Infinity, "NaN"]}"#).unwrap();
    assert_eq!(parsed, serde_json::json!({"a\"NaN": [null, null, 1, null, "NaN"]}));
}
