//! Makes a paced plan as far as a request needs it, and tells the sampler how the job's reads have fared.

use std::sync::Arc;
use std::time::Duration;

use awning_core::policy::Pace;
use awning_core::{Error, Result, blocking};
use awning_reader::Reader;
use awning_sampling::{Plan, StretchRequest, Stretches};
use awning_tiers::Tiers;

use crate::api::PlanRequest;
use crate::job::Job;
use crate::sampler::Samplers;
use crate::shares::Company;
use crate::{JobTable, NodePace, Peers};

pub(crate) struct Pacer {
    pub(crate) table: Arc<JobTable>,
    pub(crate) samplers: Arc<Samplers>,
    pub(crate) reader: Arc<Reader>,
    pub(crate) tiers: Arc<Tiers>,
    pub(crate) peers: Option<Arc<dyn Peers>>,
}

impl Pacer {
    pub(crate) async fn extend(
        self: &Arc<Self>,
        job: &Arc<Job>,
        plan: &Arc<Plan>,
        request: &PlanRequest,
    ) -> Result<()> {
        let (until, world) = (request.until(plan.size()), request.deal().world);
        if until <= plan.made() {
            return Ok(());
        }
        // A snapshot must not find a stretch in the plan that the job's history lacks.
        let ownership = self.table.own(&job.log).await;
        if until <= plan.made() {
            return Ok(());
        }
        let (fit, pace) = self.everywhere(job).await;
        let (this, job, plan, known) = (self.clone(), job.clone(), plan.clone(), request.stretches.clone());
        blocking(move || {
            let _ownership = ownership;
            if let Some(known) = known {
                let known =
                    base64_simd::STANDARD.decode_to_vec(known).map_err(|_| "is not in base64".to_owned());
                let known = known.and_then(|it| Stretches::restore(&it));
                let taken = known.and_then(|known| job.facts.catch_up(&plan, 0, known));
                taken.map_err(|why| Error::invalid(format!("with these stretches, the plan {why}")))?;
            }
            let request = StretchRequest { until, world, fit, pace };
            job.facts.extend(&plan, &request, &this.samplers.of_job(&job));
            job.keep_schedule_up();
            Ok(())
        })
        .await
    }

    /// The fit and the pace of all nodes together.
    async fn everywhere(&self, job: &Job) -> (u32, Pace) {
        let mut nodes = match &self.peers {
            Some(peers) => peers.paces(&job.name).await,
            None => Vec::new(),
        };
        let own = self.here(job);
        let seconds = own.pace.seconds;
        nodes.push((String::new(), own));
        let fit = nodes.iter().map(|(_, node)| node.fit).fold(0, u32::saturating_add);
        (fit, job.paces.lock().join(seconds, nodes.into_iter().map(|(id, node)| (id, node.pace))))
    }

    pub(crate) fn here(&self, job: &Job) -> NodePace {
        let company = Company::of(job, self.table.claims.awake(), &self.table.clock);
        let share = company.share(self.tiers.memory_capacity());
        let fit = (share as f64 / job.size().max(1) as f64 * job.dataset.len() as f64) as u32;
        let (ordered, arrived) = self.reader.count_prefetches(&job.tally.account);
        let pace = Pace {
            seconds: Duration::from_nanos(self.table.clock.now()).as_secs_f64(),
            drawn: job.tally.all_reads(),
            stalled: job.tally.stalled().as_secs_f64(),
            ordered,
            arrived,
        };
        NodePace { pace, fit }
    }
}
