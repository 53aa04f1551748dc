//! One entry that has been asked for: at hand, on its way in a fill, or on its way from a peer.

use std::pin::Pin;
use std::sync::Arc;

use awning_core::{Error, Result, Time};
use awning_tiers::{Data, Source};
use futures::FutureExt;
use futures::future::{MaybeDone, maybe_done};

use crate::fills::Fill;
use crate::{Bypass, Found, Inflow, InflowAnswer, Intent, Outcome, PeerAnswer};

pub(crate) enum Pending {
    Hit(Data),
    Filling { fill: Arc<Fill>, was_prefetched: bool },
    Asked(Box<Asked>),
}

pub(crate) struct Asked {
    answer: MaybeDone<PeerAnswer>,
    at: Time,
    /// What a block must have.
    length: Option<u64>,
}

impl Pending {
    /// Of the reads that share an object's prefetch, only the first was planned.
    pub(crate) fn claim(fill: Arc<Fill>) -> Self {
        Self::Filling { was_prefetched: fill.claim(), fill }
    }

    /// A part may hold many samples, and its prefetch was for all of them.
    pub(crate) fn claim_part(fill: Arc<Fill>) -> Self {
        fill.claim();
        Self::Filling { was_prefetched: fill.intent == Intent::Ahead, fill }
    }

    pub(crate) fn asked(answer: PeerAnswer, at: Time, length: Option<u64>) -> Self {
        Self::Asked(Box::new(Asked { answer: maybe_done(answer), at, length }))
    }

    /// Whether `wait` would return at once.
    pub(crate) fn poll_ready(&mut self) -> bool {
        match self {
            Self::Hit(_) => true,
            Self::Filling { fill, .. } => fill.is_done(),
            Self::Asked(asked) => (&mut asked.answer).now_or_never().is_some(),
        }
    }

    pub(crate) async fn wait(self) -> Result<Outcome> {
        match self {
            Self::Hit(data) => Ok(Outcome::Found(Found::new(data, Source::Hit))),
            Self::Asked(asked) => asked.wait().await,
            Self::Filling { fill, was_prefetched } => match fill.wait().await? {
                Outcome::Found(found) if was_prefetched && found.source == Source::Miss => {
                    Ok(Outcome::Found(Found { source: Source::Prefetched, ..found }))
                }
                outcome => Ok(outcome),
            },
        }
    }
}

impl Asked {
    async fn wait(mut self) -> Result<Outcome> {
        (&mut self.answer).await;
        match Pin::new(&mut self.answer).take_output().flatten() {
            Some(Ok(given)) if self.length.is_none_or(|length| length == given.bytes.len() as u64) => {
                let data = Data::new(given.meta, given.bytes, self.at.saturating_sub(given.age), None);
                Ok(Outcome::Found(Found::new(data, given.source.max(Source::Peer))))
            }
            Some(Err(error)) => after_error(error),
            _ => Ok(Outcome::Bypass(Bypass::PeerFailed)),
        }
    }
}

/// Any other error may be the owner's own, as with expired credentials.
fn after_error(error: Error) -> Result<Outcome> {
    if error.is_version_gone() { Err(error) } else { Ok(Outcome::Bypass(Bypass::PeerFailed)) }
}

/// A part that a stream has asked for.
pub(crate) enum Awaited {
    Entry(Pending),
    Inflow(MaybeDone<InflowAnswer>),
}

pub(crate) enum Arrived {
    Entry(Outcome),
    Inflow(Source, Box<dyn Inflow>),
}

impl Awaited {
    pub(crate) fn poll_ready(&mut self) -> bool {
        match self {
            Self::Entry(pending) => pending.poll_ready(),
            Self::Inflow(answer) => answer.now_or_never().is_some(),
        }
    }

    /// `None` if an inflow did not come.
    pub(crate) async fn wait(self) -> Result<Option<Arrived>> {
        let mut answer = match self {
            Self::Entry(pending) => return Ok(Some(Arrived::Entry(pending.wait().await?))),
            Self::Inflow(answer) => answer,
        };
        (&mut answer).await;
        Ok(match Pin::new(&mut answer).take_output().flatten() {
            Some(Ok((source, inflow))) => Some(Arrived::Inflow(source, inflow)),
            Some(Err(error)) => Some(Arrived::Entry(after_error(error)?)),
            None => None,
        })
    }
}
