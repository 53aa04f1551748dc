//! What peers say to each other, in postcard's encoding.
//!
//! A call may be added at the end, since a node that does not know it answers with an error. Any other change
//! is a new protocol version. A reply is a `Result`, and then any bytes.

use std::ops::Range;

use awning_cluster::Piece;
use awning_core::log::encode;
use awning_core::policy::SampleId;
use awning_core::{Error, Result, Time};
use awning_jobs::Route;
use awning_tiers::{Source, Usage};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// What a write may have changed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Changed {
    Objects { bucket: String, keys: Vec<String> },
    Prefix { bucket: String, prefix: String },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Call<'a> {
    /// These two give an `Option<Found>` and the data.
    Object {
        bucket: &'a str,
        key: &'a str,
        wants_bytes: bool,
        max_age: Time,
    },
    Part {
        bucket: &'a str,
        key: &'a str,
        etag: &'a [u8],
        range: Range<u64>,
        /// Of the whole read that the block is for. Without it the call is declined.
        read_length: Option<u64>,
    },
    Outdated {
        bucket: &'a str,
        key: &'a str,
        etag: &'a [u8],
    },
    /// `relay` asks it to tell the nodes that it knows too.
    Forget {
        changed: Changed,
        relay: bool,
    },
    /// For a job's leader. Gives an `Option<Document>`, which is `None` if it is not that, and the body.
    Train {
        route: Route,
        caller: &'a str,
        buckets: Option<Vec<String>>,
        machine: &'a str,
        body: &'a [u8],
    },
    Sync {
        log: &'a str,
    },
    Holdings {
        job: &'a str,
    },
    /// From reports that have no job.
    Scores {
        bucket: &'a str,
        scores: Vec<(u64, f32)>,
    },
    /// Gives a `NodeStatus`.
    Status,
    /// A piece of a sample in a shard. Gives an `Option<Found>` and the data.
    Sample {
        job: &'a str,
        fingerprint: &'a str,
        id: SampleId,
        offset: u64,
    },
    /// Of a log. Gives whether it was found, and its bytes.
    Piece {
        log: &'a str,
        piece: Piece,
    },
    /// Gives the time since the job was last used there, if the node knows it.
    Idle {
        job: &'a str,
    },
    /// Gives a `NodePace`.
    Pace {
        job: &'a str,
    },
    /// From a node that has a portion of a job. Gives whether there is an answer, and its bytes.
    Holder {
        log: &'a str,
        question: &'a [u8],
    },
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct NodeStatus {
    /// Of its larger tier.
    pub(crate) usage: Usage,
    pub(crate) reads: u64,
    pub(crate) cached_reads: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Found {
    pub(crate) meta: Vec<u8>,
    pub(crate) source: Source,
    pub(crate) age: Time,
}

#[derive(Serialize, Deserialize)]
struct Failure {
    status: u16,
    code: String,
    message: String,
    details: Vec<(String, String)>,
    headers: Vec<(String, Vec<u8>)>,
}

pub(crate) fn reply(outcome: Result<impl Serialize>) -> Vec<u8> {
    encode(&outcome.map_err(|error| {
        Failure {
            status: error.status().as_u16(),
            code: error.code().to_owned(),
            message: error.message().to_owned(),
            details: error.details().to_vec(),
            headers: error
                .headers()
                .iter()
                .map(|(name, value)| (name.to_string(), value.as_bytes().to_vec()))
                .collect(),
        }
    }))
}

/// `None` if it makes no sense.
pub(crate) fn read_reply<T: DeserializeOwned>(reply: Bytes) -> Option<Result<(T, Bytes)>> {
    let (outcome, rest) = postcard::take_from_bytes::<Result<T, Failure>>(&reply).ok()?;
    Some(outcome.map(|value| (value, reply.slice_ref(rest))).map_err(|failure| {
        let headers = failure.headers.into_iter();
        let headers = headers.filter_map(|(name, value)| Some((name.parse().ok()?, value.try_into().ok()?)));
        let error = Error::new(failure.status, failure.code, failure.message).with_headers(headers.collect());
        failure.details.into_iter().fold(error, |error, (name, value)| error.with(name, value))
    }))
}

#[test]
fn fuzz_calls_and_replies_are_read_or_refused() {
    let meta = awning_core::Meta::pack(3, &[(http::header::ETAG, 7.into())].into_iter().collect());
    let seeds = [
        encode(&Call::Part { bucket: "b", key: "k", etag: b"e", range: 0..9, read_length: Some(9) }),
        encode(&Call::Forget {
            changed: Changed::Objects { bucket: "b".into(), keys: vec!["k".into()] },
            relay: true,
        }),
        encode(&Call::Scores { bucket: "b", scores: vec![(1, 0.5)] }),
        [reply(Ok(Some(Found { meta, source: Source::Hit, age: 5 }))), b"abc".to_vec()].concat(),
        reply(Result::<()>::Err(Error::no_such_key("k"))),
    ];
    awning_testing::fuzz!(&seeds.each_ref().map(Vec::as_slice), |bytes| {
        if let Ok(call) = awning_core::log::decode::<Call<'_>>(bytes) {
            assert!(encode(&call).len() <= bytes.len());
        }
        if let Some(Ok((Some(found), data))) = read_reply::<Option<Found>>(Bytes::copy_from_slice(bytes)) {
            assert!(
                bytes.ends_with(&data)
                    && awning_core::Meta::unpack(&found.meta).headers().count() < bytes.len()
            );
        }
    });
}
