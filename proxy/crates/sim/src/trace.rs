//! Reads a trace: the proxy's access log, or CSV as people and spreadsheets save it.

use std::io::{self, Write};

use awning_core::key_hash;
use hashbrown::HashMap;
use serde::Deserialize;

const KEY_COLUMNS: [&str; 11] =
    ["key", "objectkey", "objid", "objectid", "object", "path", "name", "filename", "file", "url", "id"];
const SIZE_COLUMNS: [&str; 8] =
    ["size", "objsize", "objectsize", "filesize", "sizebytes", "bytes", "contentlength", "length"];
const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
/// How far down a header may stand, below titles and notes.
const PREAMBLE: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Read {
    pub(crate) key: u64,
    pub(crate) size: u32,
}

pub struct Trace {
    pub(crate) reads: Vec<Read>,
}

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("line {0}: {1}")]
    Line(usize, String),
    #[error("it holds no reads")]
    Empty,
}

impl Trace {
    /// `usual_size` stands in where a trace has no sizes.
    pub fn parse(file: &[u8], usual_size: u32) -> Result<Self, TraceError> {
        let text = decode(file);
        let text =
            if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text };
        let reads =
            if text.trim_start().starts_with('{') { access_log(&text)? } else { table(&text, usual_size)? };
        if reads.is_empty() { Err(TraceError::Empty) } else { Ok(Self { reads }) }
    }

    pub fn reads(&self) -> usize {
        self.reads.len()
    }

    /// How many different objects it reads, and their total size.
    pub fn footprint(&self) -> (usize, u64) {
        let sizes: HashMap<_, _> = self.reads.iter().map(|read| (read.key, u64::from(read.size))).collect();
        (sizes.len(), sizes.values().sum())
    }

    /// With keys numbered from 1, which other simulators read too.
    pub fn write_csv(&self, mut file: impl Write) -> io::Result<()> {
        let mut numbers = HashMap::new();
        writeln!(file, "key,size")?;
        for read in &self.reads {
            let next = numbers.len() + 1;
            writeln!(file, "{},{}", numbers.entry(read.key).or_insert(next), read.size)?;
        }
        file.flush()
    }
}

fn decode(file: &[u8]) -> std::borrow::Cow<'_, str> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
            .into()
    };
    match file {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // Keys need only stay different, so any single-byte encoding may be read as Latin-1.
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => str::from_utf8(rest)
            .map_or_else(|_| rest.iter().map(|&byte| char::from(byte)).collect(), Into::into),
    }
}

fn access_log(text: &str) -> Result<Vec<Read>, TraceError> {
    #[derive(Deserialize)]
    struct Line {
        v: u32,
        op: String,
        status: u16,
        bucket: Option<String>,
        key: Option<String>,
        range: Option<String>,
        bytes: Option<u64>,
    }
    let mut reads = Vec::new();
    for (number, line) in (1..).zip(text.split_inclusive('\n')).filter(|(_, line)| !line.trim().is_empty()) {
        let line: Line = match serde_json::from_str(line) {
            // The proxy may be writing it just now.
            Err(error) if error.is_eof() && !line.ends_with('\n') && number > 1 => break,
            parsed => parsed
                .map_err(|error| TraceError::Line(number, format!("not a line of an access log: {error}")))?,
        };
        if line.v != 1 {
            return Err(TraceError::Line(
                number,
                format!("the log has version {}, and this Awning reads version 1", line.v),
            ));
        }
        if matches!(line.op.as_str(), "GetObject" | "BatchItem") && matches!(line.status, 200 | 206) {
            let name = [line.bucket, line.key, line.range].map(Option::unwrap_or_default).join("\0");
            reads.push(Read {
                key: key_hash(name.as_bytes()),
                size: line.bytes.unwrap_or(1).clamp(1, u32::MAX.into()) as u32,
            });
        }
    }
    Ok(reads)
}

fn column(fields: &[&str], names: &[&str]) -> Option<usize> {
    let plain = |field: &str| {
        field.replace("(bytes)", "").to_lowercase().replace(|char: char| !char.is_alphanumeric(), "")
    };
    names.iter().find_map(|name| fields.iter().position(|field| plain(field) == *name))
}

fn table(text: &str, usual_size: u32) -> Result<Vec<Read>, TraceError> {
    let header = text.lines().take(PREAMBLE).enumerate().find_map(|(at, line)| {
        let delimiter = DELIMITERS.into_iter().max_by_key(|&it| (line.matches(it).count(), it == ','))?;
        let fields: Vec<_> = line.split(delimiter).collect();
        Some((
            at + 1,
            delimiter,
            column(&fields, &KEY_COLUMNS)?,
            column(&fields, &SIZE_COLUMNS),
            fields.len(),
        ))
    });
    let Some((skipped, delimiter, key, size, width)) = header else {
        let message = format!(
            "found no header; name a column {:?}, and one {:?} if there are sizes",
            KEY_COLUMNS[0], SIZE_COLUMNS[0]
        );
        return Err(TraceError::Line(1, message));
    };
    let title = text.lines().nth(skipped - 1).unwrap_or_default();
    if let Some(other) =
        title.split(delimiter).find(|field| size.is_none() && field.to_lowercase().contains("size"))
    {
        return Err(TraceError::Line(
            skipped,
            format!("the column {other:?} may hold sizes; give them in bytes, and name it \"size\""),
        ));
    }
    let rows = &text[text.split_inclusive('\n').take(skipped).map(str::len).sum()..];
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter as u8)
        .from_reader(rows.as_bytes());
    let (mut reads, mut row) = (Vec::new(), csv::StringRecord::new());
    while reader.read_record(&mut row).map_err(|error| TraceError::Line(skipped + 1, error.to_string()))? {
        let wrong = |why: String| {
            // A row's position is that of the empty lines before it, if there are any.
            let (line, byte) = row.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
            TraceError::Line(
                skipped + line + rows[byte..].bytes().take_while(|&byte| byte == b'\n').count(),
                why,
            )
        };
        let field = |at: usize| row.get(at).unwrap_or_default().trim();
        if row.iter().all(|field| field.trim().is_empty()) {
            continue;
        }
        if row.iter().skip(width).any(|field| !field.trim().is_empty()) {
            return Err(wrong(format!("it has {} fields, but the header has {width}", row.len())));
        }
        if field(key).is_empty() {
            return Err(wrong("the key is empty".into()));
        }
        let size = match size.map(field) {
            // Not "1.000", which is a thousand in much of the world.
            Some(size) => {
                size.trim_end_matches(".00").trim_end_matches(".0").parse::<u32>().map_err(|_| {
                    wrong(format!(
                        "the size {size:?} is not a whole number of bytes below 4 GiB; write digits only"
                    ))
                })?
            }
            None => usual_size,
        };
        reads.push(Read { key: key_hash(field(key).as_bytes()), size: size.max(1) });
    }
    Ok(reads)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(file: impl AsRef<[u8]>) -> Result<Vec<Read>, String> {
        Trace::parse(file.as_ref(), 7).map(|trace| trace.reads).map_err(|error| error.to_string())
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        let plain = parse("key,size\na,10\nb,20\n").unwrap();
        assert_eq!(plain.iter().map(|read| read.size).collect::<Vec<_>>(), [10, 20]);
        for saved in [
            "\u{feff}key,size\r\na,10\r\nb,20",
            "Reads of May, by hand\n\nSize (bytes);Key;\n10.0;a;\n;;\n20;\"b\";\n",
            "time\tobj_id\tobj_size\r1\t a \t10\r2\tb\t20\r",
        ] {
            assert_eq!(parse(saved).as_ref(), Ok(&plain), "{saved:?}");
        }
        let utf16: Vec<u8> =
            "\u{feff}key,size\na,10\nb,20".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse(utf16), Ok(plain));
    }

    #[test]
    fn an_error_names_its_line() {
        for (file, start) in [
            ("Title\nkey,size\na,1\n\nb,1.000\n", "line 5: the size \"1.000\""),
            ("key,size\na,1,000\n", "line 2: it has 3 fields"),
            ("a,1\nb,2\n", "line 1: found no header"),
            ("{\"v\":2,\"op\":\"GetObject\",\"status\":200}\n", "line 1: the log has version 2"),
        ] {
            assert!(parse(file).unwrap_err().starts_with(start), "{:?}", parse(file));
        }
    }

    #[test]
    fn version_1_of_the_access_log_gives_its_successful_reads() {
        let line = |op, status| {
            format!(r#"{{"v":1,"op":"{op}","status":{status},"bucket":"b","key":"k","bytes":5}}"#)
        };
        let log =
            [line("GetObject", 200), line("GetObject", 404), line("PutObject", 200), line("BatchItem", 200)];
        let reads = parse(log.join("\n") + "\n{\"v\":1,\"o").unwrap();
        assert_eq!(reads, [Read { key: reads[0].key, size: 5 }; 2]);
    }
}
