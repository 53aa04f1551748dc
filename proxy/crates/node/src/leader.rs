//! Takes a request that changes a job to the job's leader, whichever node it was sent to.

use std::time::Instant;

use awning_cluster::{Cluster, Lane};
use awning_core::log::encode;
use awning_core::{Error, Result};
use awning_jobs::{Caller, Document, Jobs, Request, Route};
use bytes::Bytes;

use crate::messages::{Call, read_reply};

/// A takeover needs the old lease to lapse, and then a heartbeat.
const LEASES_OF_PATIENCE: u32 = 3;

pub(crate) async fn ask(
    jobs: &Jobs,
    cluster: &Cluster,
    caller: &Caller<'_>,
    route: Route,
    body: Bytes,
) -> Result<Document> {
    let request = Request::parse(route.clone(), body.clone()).await?;
    let log = match Jobs::log_of(&request) {
        Some(log) if !jobs.can_deal(caller, &request).await => log,
        _ => return jobs.answer(caller, request, None).await,
    };
    let me = cluster.me();
    let deadline = Instant::now() + LEASES_OF_PATIENCE * me.lease;
    let buckets = caller.buckets.map(<[_]>::to_vec);
    let call = Call::Train { route, caller: caller.id, buckets, machine: &me.address, body: &body };
    loop {
        let leader = cluster.leader(&log).await?;
        if leader.is_me {
            jobs.take_lead(&log).await?;
            return jobs.answer(caller, request, Some(&me.address)).await;
        }
        match leader.call(Lane::Bulk, encode(&call)).await.and_then(read_reply).transpose()? {
            Some((Some(document), body)) => return Ok(Document { body, ..document }),
            Some((None, _)) if cluster.is_leased() => cluster.doubt_leader(&log),
            _ => {}
        }
        if Instant::now() > deadline {
            let message = format!("the node {} leads this job, and does not answer", leader.member.address);
            return Err(Error::new(503, "ClusterUnavailable", message));
        }
        tokio::time::sleep(me.lease / 20).await;
        cluster.refresh().await;
    }
}

/// For a request that the node `machine` passed on. `None` if this node does not lead the job.
pub(crate) async fn answer(
    jobs: &Jobs,
    cluster: &Cluster,
    caller: &Caller<'_>,
    request: Request,
    machine: &str,
) -> Result<Option<Document>> {
    let Some(log) = Jobs::log_of(&request) else { return Ok(None) };
    if !cluster.leader(&log).await.is_ok_and(|leader| leader.is_me) {
        cluster.refresh().await;
        return Ok(None);
    }
    jobs.take_lead(&log).await?;
    jobs.answer(caller, request, Some(machine)).await.map(Some)
}
