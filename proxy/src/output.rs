//! What commands print.

use std::io::Write;

use serde_json::Value;

/// Like `println!`, but a closed pipe is no panic.
pub(crate) fn line(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

pub(crate) fn json(value: &Value) {
    line(format_args!("{value:#}"));
}

/// Keeps a key or a name from moving the terminal's cursor.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A JSON value without the quotes of a string, and `-` for none.
pub(crate) fn plain(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => printable(text),
        other => other.to_string(),
    }
}

pub(crate) fn size(bytes: &Value) -> String {
    bytesize::ByteSize(bytes.as_u64().unwrap_or(0)).to_string()
}

pub(crate) fn percent(ratio: &Value) -> String {
    format!("{:.1}%", 100.0 * ratio.as_f64().unwrap_or(0.0))
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// `name=value, …`.
pub(crate) fn pairs(object: &Value) -> String {
    let pairs = object
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| format!("{}={}", printable(name), plain(value)));
    pairs.collect::<Vec<_>>().join(", ")
}

pub(crate) fn table(header: &[impl ToString], rows: impl IntoIterator<Item = Vec<String>>) {
    let rows: Vec<Vec<String>> =
        [header.iter().map(ToString::to_string).collect()].into_iter().chain(rows).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..header.len()).map(width).collect();
    for row in &rows {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        line(cells.join("  ").trim_end());
    }
}
