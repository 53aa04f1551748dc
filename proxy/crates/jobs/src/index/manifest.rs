//! A manifest: a key on each line, or a JSON array of them.
//!
//! Any text can be a key, so a header or a quoted line cannot be told from one by its looks. The origin is
//! asked about each line that looks like such a mistake, and the manifest is refused if there is no such object.

use std::io::{BufRead, BufReader, Read};

use awning_core::origin::{Opened, Origin};
use awning_core::{Error, ErrorKind, MAX_KEY, ObjectName, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::keys::Gathered;
use super::parse::{ATTEMPTS, parse_body};

/// The most lines that the origin is asked about, and how many at a time.
const MOST_DOUBTS: usize = 256;
const AT_ONCE: usize = 32;

fn bad(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot read the manifest: {why}"))
}

/// A manifest that breaks off is read again, and the rest of the indexing is not.
pub(super) async fn gather(
    origin: &dyn Origin,
    manifest: &ObjectName,
    empty: impl Fn() -> Gathered,
) -> Result<Gathered> {
    let mut attempt = 1;
    loop {
        let mut has_begun = false;
        match gather_once(origin, manifest, empty(), &mut has_begun).await {
            Err(error) if error.is_transient() && has_begun && attempt < ATTEMPTS => attempt += 1,
            outcome => return outcome,
        }
    }
}

async fn gather_once(
    origin: &dyn Origin,
    manifest: &ObjectName,
    gathered: Gathered,
    has_begun: &mut bool,
) -> Result<Gathered> {
    if manifest.key().is_empty() {
        return Err(Error::invalid("manifest must be the key of an object"));
    }
    let open = async {
        match origin.open(manifest, None).await {
            Ok(Opened::Sized { body, .. } | Opened::Unsized(body)) => {
                *has_begun = true;
                Ok(((), body))
            }
            Ok(Opened::Unchanged) => Err(Error::bad_gateway("the origin gave no manifest")),
            Err(error) => Err(error.about(format_args!("the manifest {:?}", manifest.key()))),
        }
    };
    let mut lines = Lines { gathered, own_url: format!("s3://{}/", manifest.bucket()), doubts: Vec::new() };
    let Lines { gathered, doubts, .. } =
        parse_body(open, move |(), text| lines.read(text).map(|()| lines)).await?;
    let check = |(number, key): (usize, String)| async move {
        match origin.stat(&ObjectName::new(manifest.bucket(), &key)).await {
            Err(error) if matches!(error.kind(), ErrorKind::Missing | ErrorKind::Refused) => {
                Err(bad(format_args!(
                    "line {number} is {key:?}, for which the origin says {}. Give one key on each line, with no header, \
                 quotes or spaces around it, or name a table's column in manifest_column",
                    error.code()
                )))
            }
            outcome => outcome.map(drop),
        }
    };
    stream::iter(doubts).map(check).buffered(AT_ONCE).try_collect::<()>().await?;
    Ok(gathered)
}

struct Lines {
    gathered: Gathered,
    /// What a key starts with if it is given as a URL.
    own_url: String,
    /// Each one's number and text.
    doubts: Vec<(usize, String)>,
}

impl Lines {
    fn read(&mut self, manifest: impl Read) -> Result<()> {
        let mut manifest = BufReader::with_capacity(1 << 16, manifest);
        if manifest.fill_buf().map_err(bad)?.starts_with("\u{feff}".as_bytes()) {
            manifest.consume(3);
        }
        let start = manifest.fill_buf().map_err(bad)?.trim_ascii_start();
        if start
            .strip_prefix(b"[")
            .is_some_and(|rest| matches!(rest.trim_ascii_start().first(), Some(b'"' | b']')))
        {
            let most = self.gathered.budget.limits.memory / 2;
            let keys: Vec<String> = serde_json::from_reader(manifest.take(most)).map_err(bad)?;
            return keys
                .iter()
                .try_for_each(|key| self.gathered.add(key.strip_prefix(&self.own_url).unwrap_or(key), None));
        }
        let longest = (self.own_url.len() + MAX_KEY + 3) as u64;
        let mut line = Vec::new();
        for number in 1.. {
            line.clear();
            if manifest.by_ref().take(longest).read_until(b'\n', &mut line).map_err(bad)? == 0 {
                break;
            }
            let text = str::from_utf8(&line).ok().filter(|text| !text.contains('\0'));
            self.add(number, text.ok_or_else(|| bad(format_args!("line {number} is not UTF-8 text")))?)?;
        }
        Ok(())
    }

    fn add(&mut self, number: usize, line: &str) -> Result<()> {
        let key = line.strip_prefix(&self.own_url).unwrap_or(line).trim_end_matches(['\r', '\n']);
        if key.contains('\r') || key.len() > MAX_KEY {
            return Err(bad(format_args!("line {number} is not one key; end each line with LF or CRLF")));
        }
        if key.trim().is_empty() {
            return Ok(());
        }
        let before = self.gathered.keys.len();
        self.gathered.add(key, None)?;
        let is_doubtful = if self.gathered.keys.len() > before {
            before == 0 || key.contains("://") || key.contains(['"', '\t']) || key.trim() != key
        } else {
            self.hides_a_suffix(key)
        };
        if is_doubtful && self.doubts.len() < MOST_DOUBTS {
            self.doubts.push((number, key.to_owned()));
        }
        Ok(())
    }

    /// Whether a line that was left out would have been kept without its quotes, spaces or later columns.
    fn hides_a_suffix(&self, line: &str) -> bool {
        let line = line.to_lowercase();
        let mut fields = line.split(|it: char| it.is_whitespace() || "\"',;".contains(it));
        fields.any(|field| self.gathered.suffixes.iter().any(|suffix| field.ends_with(suffix)))
    }
}
