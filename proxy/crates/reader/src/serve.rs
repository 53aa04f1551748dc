//! Applies a client's conditions and range to an object's current version.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use awning_core::{Conditions, ErrorKind, ObjectName, RangeSpec, Result, Verdict, nanos};
use awning_tiers::{BLOCK, Body, Chunk, Data, Source};

use crate::account::Payer;
use crate::freshness::Want;
use crate::objects::Objects;
use crate::pending::Pending;
use crate::stream::SpanStream;
use crate::{Bypass, Found, Need, Outcome, Passing, Span};

/// How often a read starts again because the object changed under it.
const RESTARTS: usize = 4;
/// An `If-Match` that fails on an entry older than this may come from a newer listing, so the origin is asked.
const DOUBT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Query {
    pub range: Option<RangeSpec>,
    pub conditions: Option<Box<Conditions>>,
    /// Whether only the headers are wanted.
    pub is_head: bool,
    /// Whether the caller can send an object that is `Passing`.
    pub can_pass: bool,
}

pub enum Served {
    Object(Object),
    /// The caller must read it from the origin itself.
    Bypass(Bypass),
}

pub struct Object {
    /// Holds its headers.
    pub data: Data,
    pub source: Source,
    pub answer: Answer,
    pub body: Body,
    /// If given, it has the bytes in place of `body`.
    pub passing: Option<Box<Passing>>,
}

impl Object {
    /// The length of the body that a GET has. `None` if it was not modified.
    #[inline]
    pub fn length(&self) -> Option<u64> {
        match &self.answer {
            Answer::Whole => Some(self.data.meta().size),
            Answer::Partial(range) => Some(range.end - range.start),
            Answer::NotModified => None,
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub enum Answer {
    Whole,
    Partial(Range<u64>),
    NotModified,
}

impl Query {
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.range.is_none() && self.conditions.is_none() && !self.is_head
    }

    /// A range that may lie past the first block must not start a download from the first byte.
    #[inline]
    pub(crate) fn need(&self) -> Need {
        match self.range {
            Some(RangeSpec::Suffix(_) | RangeSpec::From { first: BLOCK.., .. }) => Need::Headers,
            _ if self.is_head => Need::Headers,
            _ => Need::Bytes,
        }
    }

    fn answer(&self, data: &Data) -> Result<Answer> {
        let meta = data.meta();
        let verdict = match &self.conditions {
            Some(conditions) => conditions.evaluate(meta.etag, meta.modified)?,
            None => Verdict::Serve,
        };
        Ok(match (verdict, self.range) {
            (Verdict::NotModified, _) => Answer::NotModified,
            (Verdict::Serve, Some(range)) => range.resolve(meta.size)?.map_or(Answer::Whole, Answer::Partial),
            _ => Answer::Whole,
        })
    }
}

/// Takes a read from what `Objects::begin` gave to its first bytes.
pub(crate) async fn serve(
    objects: &Arc<Objects>,
    name: &ObjectName,
    query: &Query,
    payer: &Payer,
    mut want: Want,
    mut pending: Pending,
) -> Result<Served> {
    let freshness = &objects.store.freshness;
    let mut farthest = Source::Hit;
    for _ in 0..RESTARTS {
        let mut found = match objects.finish(name, want, payer, pending).await? {
            Outcome::Found(found) => found,
            Outcome::Bypass(reason) => return Ok(Served::Bypass(reason)),
        };
        farthest = farthest.max(found.source);
        found.source = farthest;
        let doubt = freshness.now().saturating_sub(nanos(DOUBT));
        let is_doubtful = found.source.is_cached() && found.data.checked() < doubt;
        match query.answer(&found.data) {
            Err(error) if error.kind() == ErrorKind::Changed && is_doubtful => {
                want = Want { need: Need::Headers, since: doubt.max(want.since), ..want };
            }
            Err(error) => return Err(error),
            Ok(answer) if query.is_head || answer == Answer::NotModified => {
                return Ok(Served::Object(Object {
                    data: found.data,
                    source: farthest,
                    answer,
                    body: Body::EMPTY,
                    passing: None,
                }));
            }
            Ok(answer) if found.data.is_whole() => {
                objects.store.tiers.record_read(name.hash(), name.as_bytes().len(), &found.data, farthest);
                return Ok(Served::Object(whole(found.data, farthest, answer)));
            }
            Ok(_) if found.data.meta().size <= BLOCK => want.need = Need::Bytes,
            Ok(answer) => {
                match Box::pin(in_blocks(objects, name, payer, found, answer, query.can_pass)).await {
                    // The version has been forgotten, and nothing was sent yet.
                    Err(error) if error.is_version_gone() => {
                        want = Want { need: Need::Headers, since: freshness.since(name.bucket()), ..want }
                    }
                    served => return served.map(Served::Object),
                }
            }
        }
        pending = objects.begin(name, name.hash(), want, payer, || {});
    }
    Ok(Served::Bypass(Bypass::Uncacheable))
}

#[inline]
pub(crate) fn whole(data: Data, source: Source, answer: Answer) -> Object {
    let range = match &answer {
        Answer::Partial(range) => range.start as usize..range.end as usize,
        _ => 0..data.len(),
    };
    let chunk = (!range.is_empty()).then(|| Chunk::of(data.clone(), range).read_from(source));
    Object { data, source, answer, body: Body::Ready(chunk), passing: None }
}

async fn in_blocks(
    objects: &Objects,
    name: &ObjectName,
    payer: &Payer,
    found: Found,
    answer: Answer,
    can_pass: bool,
) -> Result<Object> {
    let Found { data, source, first_blocks } = found;
    let span = Span::of_object(name, &data);
    let wanted = if let Answer::Partial(range) = &answer { range.clone() } else { span.range.clone() };
    let numbers = span.parts_of(&wanted);
    let adopted = (0..).zip(first_blocks).filter(|(number, _)| numbers.contains(number));
    let begun = adopted.map(|(number, fill)| (number, Pending::claim_part(fill))).collect();
    let parts = objects.parts(payer);
    let purpose = parts.purpose_of_blocks(&span, wanted.end - wanted.start);
    let mut stream = SpanStream::new(parts, span, wanted, purpose, begun);
    if answer != Answer::Whole {
        stream.fit_to_reader();
    }
    if can_pass && objects.store.peers.is_some() {
        stream.takes_inflows = true;
        let (source, first) = stream.first_piece(source).await?;
        let passing = Some(Box::new(Passing::new(stream, first)));
        return Ok(Object { data, source, answer, body: Body::EMPTY, passing });
    }
    let (source, _, body) = stream.open(source).await?;
    Ok(Object { data, source, answer, body, passing: None })
}
