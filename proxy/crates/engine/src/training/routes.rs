//! The requests that change a job, from their bodies to their replies. In a cluster, the job's leader
//! answers them, whichever node they were sent to.

use std::sync::Arc;
use std::time::Instant;

use awning_cluster::{Cluster, Lane};
use awning_core::{Error, Result};
use awning_wasm::Given;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::stored::log_name;
use super::{Caller, JobReply, JobRequest, PlanReply, PlanRequest, ReportRequest};
use crate::peers::{Call, read_reply};
use crate::store::encode;
use crate::{Engine, blocking, json};

/// A takeover needs the old lease to lapse, and then a heartbeat.
const LEASES_OF_PATIENCE: u32 = 3;

#[derive(Clone, Serialize, Deserialize)]
pub enum Route {
    Job,
    Plan {
        is_binary: bool,
    },
    Importance,
    /// From the operator.
    Params {
        job: String,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Document {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    #[serde(skip)]
    pub body: Bytes,
}

enum Request {
    Job(Box<JobRequest>),
    Plan(PlanRequest, bool),
    Importance(ReportRequest),
    Params(String, Given),
}

impl Request {
    async fn parse(route: Route, body: Bytes) -> Result<Self> {
        Ok(match route {
            Route::Job => Self::Job(json::parse_aside(body).await?),
            Route::Plan { is_binary } => Self::Plan(json::parse_aside(body).await?, is_binary),
            Route::Importance => Self::Importance(json::parse_aside(body).await?),
            Route::Params { job } => Self::Params(job, json::parse_aside(body).await?),
        })
    }

    fn log(&self) -> Option<String> {
        match self {
            Self::Job(request) => Some(&request.job),
            Self::Plan(request, _) => Some(&request.job),
            Self::Importance(request) => request.job.as_ref(),
            Self::Params(job, _) => Some(job),
        }
        .map(|job| log_name(job))
    }
}

impl Engine {
    pub async fn train(self: &Arc<Self>, caller: &Caller<'_>, route: Route, body: Bytes) -> Result<Document> {
        let Some(cluster) = self.cluster() else {
            return self.answer(caller, Request::parse(route, body).await?, None).await;
        };
        let (request, machine) = (Request::parse(route.clone(), body.clone()).await?, &cluster.me().address);
        let Some(log) = request.log() else { return self.answer(caller, request, None).await };
        if let Request::Plan(plan, _) = &request
            && self.can_deal(plan, &log).await
        {
            return self.answer(caller, request, None).await;
        }
        let (deadline, buckets) =
            (Instant::now() + LEASES_OF_PATIENCE * cluster.me().lease, caller.buckets.map(<[_]>::to_vec));
        let call = Call::Train { route, caller: caller.id, buckets, machine, body: &body };
        loop {
            let leader = cluster.leader(&log).await?;
            if leader.is_me {
                self.take_lead(cluster, &log).await?;
                return self.answer(caller, request, Some(machine)).await;
            }
            match leader.call(Lane::Bulk, encode(&call)).await.and_then(read_reply).transpose()? {
                Some((Some(document), body)) => return Ok(Document { body, ..document }),
                Some((None, _)) if cluster.is_leased() => cluster.doubt_leader(&log),
                _ => {}
            }
            if Instant::now() > deadline {
                let message =
                    format!("the node {} leads this job, and does not answer", leader.member.address);
                return Err(Error::new(503, "ClusterUnavailable", message));
            }
            tokio::time::sleep(cluster.me().lease / 20).await;
            cluster.refresh().await;
        }
    }

    /// `None` if this node does not lead the job.
    pub(crate) async fn train_for_peer(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        route: Route,
        body: Bytes,
        machine: &str,
    ) -> Result<Option<Document>> {
        let request = Request::parse(route, body).await?;
        let (Some(cluster), Some(log)) = (self.cluster(), request.log()) else { return Ok(None) };
        if !cluster.leader(&log).await.is_ok_and(|leader| leader.is_me) {
            cluster.refresh().await;
            return Ok(None);
        }
        self.take_lead(cluster, &log).await?;
        self.answer(caller, request, Some(machine)).await.map(Some)
    }

    /// Without a lease it goes on with what it has, and cannot store anything.
    async fn take_lead(self: &Arc<Self>, cluster: &Cluster, log: &str) -> Result<()> {
        match self.jobs.with_log(log) {
            Some(job) if self.has_lead(&job) || !cluster.is_leased() => Ok(()),
            None if cluster.is_young() => {
                // Other nodes may hold the job, and not have given it back to Valkey yet.
                self.tell_peers_to_sync(log).await;
                self.sync_job(log).await
            }
            _ => self.sync_job(log).await,
        }
    }

    /// Whether the replica can answer by itself, which spares the leader all ranks but the first.
    async fn can_deal(self: &Arc<Self>, request: &PlanRequest, log: &str) -> bool {
        let is_followed = || {
            self.jobs.with_log(log).is_some_and(|job| {
                request.ids.is_none()
                    && job.follows(request.epoch, request.deal())
                    && job.has_stored(request.epoch)
            })
        };
        is_followed() && (self.store.check().is_err() || (self.sync_job(log).await.is_ok() && is_followed()))
    }

    async fn answer(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        request: Request,
        machine: Option<&str>,
    ) -> Result<Document> {
        match request {
            Request::Job(request) => {
                let job = self.define_job(caller, *request, machine).await?;
                blocking(move || {
                    to_json(if matches!(job, JobReply::Indexing { .. }) { 202 } else { 200 }, &job)
                })
                .await
            }
            Request::Plan(request, true) if request.return_keys => {
                Err(Error::invalid("return_keys needs a JSON reply"))
            }
            Request::Plan(request, is_binary) => {
                let plan = self.plan(caller, request).await?;
                blocking(move || if is_binary { Ok(to_binary(plan)) } else { to_json(200, &plan) }).await
            }
            Request::Importance(request) => to_json(200, &self.report(caller, request).await?),
            Request::Params(job, params) => to_json(200, &self.set_job_params(&job, params).await?),
        }
    }
}

pub(super) fn to_json(status: u16, value: &impl Serialize) -> Result<Document> {
    let body = serde_json::to_vec(value).map_err(Error::internal)?.into();
    Ok(Document { status, headers: vec![("content-type".into(), "application/json".into())], body })
}

fn to_binary(plan: PlanReply) -> Document {
    let mut body = Vec::with_capacity(8 + 8 * plan.ids.len());
    body.extend((plan.ids.len() as u64).to_le_bytes());
    body.extend(plan.ids.into_iter().flat_map(u32::to_le_bytes));
    body.extend(plan.weights.into_iter().flat_map(f32::to_le_bytes));
    let headers = [
        ("content-type", "application/octet-stream".to_owned()),
        ("x-awning-epoch", plan.epoch.to_string()),
        ("x-awning-padding", plan.padding.to_string()),
        ("x-awning-policy", plan.policy),
        ("x-awning-distinct", plan.distinct.to_string()),
    ];
    Document {
        status: 200,
        headers: headers.map(|(name, value)| (name.to_owned(), value)).into(),
        body: body.into(),
    }
}
