//! The reply to `/plan`, from a plan that has been made as far as the request needs.

use awning_core::Result;
use awning_sampling::Plan;
use serde_json::json;

use crate::Document;
use crate::api::{PlanReply, PlanRequest};
use crate::dataset::KeyList;
use crate::job::Job;

/// Blocks.
pub(crate) fn reply(job: &Job, plan: &Plan, request: &PlanRequest, is_binary: bool) -> Result<Document> {
    let (epoch, draws) = (request.epoch, plan.size());
    let stretches = plan.stretches.as_ref().map(|it| base64_simd::STANDARD.encode_to_string(it.save()));
    if request.save {
        let saved = base64_simd::STANDARD.encode_to_string(plan.save());
        let mut reply = json!({ "epoch": epoch, "draws": draws, "policy": plan.policy, "plan": saved });
        reply["digest"] = format!("{:016x}", plan.digest()).into();
        if let Some(stretches) = stretches {
            reply["stretches"] = stretches.into();
        }
        return Document::json(200, &reply);
    }
    let share =
        plan.share(request.deal(), request.rank, request.count.map_or(usize::MAX, |count| count as usize));
    let reply = PlanReply {
        epoch,
        keys: request
            .return_keys
            .then(|| KeyList { dataset: job.dataset.clone(), ids: Some(share.ids.clone()) }),
        ids: share.ids,
        weights: share.weights,
        padding: share.padding,
        policy: plan.policy.clone(),
        distinct: plan.distinct(),
        draws,
        stretches,
    };
    if is_binary { Ok(reply.into_binary()) } else { Document::json(200, &reply) }
}
