//! The access log: a JSON object on each line, for each request and each item of a batch.
//!
//! A thread writes it. If the disk cannot keep up, lines are dropped and counted, and requests go on.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use awning_core::ObjectName;
use awning_jobs::ItemLog;
use crossbeam_channel::{Receiver, Sender, bounded};
use http::header::{CONTENT_LENGTH, CONTENT_RANGE};
use serde::Serialize;

use crate::reply::{CACHE, Reply};
use crate::request_id::RequestId;
use crate::route::Route;

const VERSION: u32 = 1;
const QUEUE: usize = 1 << 16;
/// The thread polls, since waking it would cost each request a system call.
const POLL: Duration = Duration::from_millis(20);

#[derive(Default, Serialize)]
struct Line<'a> {
    v: u32,
    time: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    op: &'a str,
    status: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bucket: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    range: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    micros: Option<u64>,
}

/// What a request was answered with.
pub(crate) struct Outcome<'a> {
    pub(crate) status: http::StatusCode,
    pub(crate) bytes: Option<u64>,
    pub(crate) range: Option<&'a str>,
    pub(crate) source: Option<&'a str>,
}

impl<'a> Outcome<'a> {
    pub(crate) fn of(reply: &'a Reply) -> Self {
        let header = |name| reply.headers().get(name).and_then(|value| value.to_str().ok());
        let bytes = header(CONTENT_LENGTH).and_then(|length| length.parse().ok());
        Self { status: reply.status(), bytes, range: header(CONTENT_RANGE), source: header(CACHE) }
    }
}

enum Message {
    Line(Vec<u8>),
    Flush(Sender<()>),
}

#[derive(Clone)]
pub struct AccessLog(Sender<Message>);

impl AccessLog {
    pub fn open(path: &Path) -> io::Result<Self> {
        let (file, (sender, lines)) = (File::options().create(true).append(true).open(path)?, bounded(QUEUE));
        metrics::describe_counter!(
            "awning_access_log_dropped_total",
            "Lines that the access log could not take"
        );
        dropped(0);
        std::thread::Builder::new().name("access-log".into()).spawn(move || write_lines(file, &lines))?;
        Ok(Self(sender))
    }

    /// Blocks until the lines so far are in the file.
    pub fn flush(&self) {
        let (done, wait) = bounded(1);
        let _ = self.0.send(Message::Flush(done)).map(|()| wait.recv());
    }

    pub(crate) fn request(
        &self,
        id: &RequestId,
        route: Route,
        object: Option<&ObjectName>,
        outcome: &Outcome<'_>,
        took: Duration,
    ) {
        self.write(Line {
            id: Some(id.as_str()),
            op: route.name(),
            status: outcome.status.as_u16(),
            bucket: object.map(ObjectName::bucket),
            key: object.map(ObjectName::key).filter(|key| !key.is_empty()),
            range: outcome.range,
            bytes: outcome.bytes,
            source: outcome.source,
            micros: Some(took.as_micros() as u64),
            ..Line::default()
        });
    }

    pub(crate) fn items(&self) -> ItemLog {
        let log = self.clone();
        Box::new(move |job, bucket, key, source, bytes| {
            let (bucket, key, source, bytes) = (Some(bucket), Some(key), Some(source.name()), Some(bytes));
            log.write(Line {
                op: "BatchItem",
                status: 200,
                job,
                bucket,
                key,
                source,
                bytes,
                ..Line::default()
            });
        })
    }

    fn write(&self, line: Line<'_>) {
        let line = Line {
            v: VERSION,
            time: humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            ..line
        };
        let mut text = serde_json::to_vec(&line).unwrap_or_default();
        text.push(b'\n');
        if self.0.try_send(Message::Line(text)).is_err() {
            dropped(1);
        }
    }
}

fn dropped(lines: u64) {
    metrics::counter!("awning_access_log_dropped_total").increment(lines);
}

fn write_lines(file: File, messages: &Receiver<Message>) {
    let mut file = BufWriter::with_capacity(1 << 16, file);
    loop {
        for message in messages.try_iter() {
            match message {
                Message::Line(line) if file.write_all(&line).is_err() => dropped(1),
                Message::Line(_) => {}
                Message::Flush(done) => _ = (file.flush(), done.send(())),
            }
        }
        let _ = file.flush();
        std::thread::sleep(POLL);
    }
}
