//! Runs the real placement and dealing for a large cluster, and works out what Valkey must carry.
//!
//! `cargo run --release --example thousand_nodes [NODES]`

use std::time::{Duration, Instant};

use awning_cluster::Member;
use awning_core::policy::{Fault, JobShape, Report, SampleId, Sampler};
use awning_core::{Placement, key_hash};
use awning_sampling::{Deal, Facts, Places, PlanRequest, SamplerSource};

/// ImageNet-21k's size, on eight ranks a node that each take this many samples a second.
const SAMPLES: u32 = 14_000_000;
const RANKS_PER_NODE: u32 = 8;
const SAMPLES_PER_RANK: f64 = 100.0;
const LEASE: Duration = Duration::from_secs(5);

struct Uniform;

impl SamplerSource for Uniform {
    fn identity(&self) -> u64 {
        0
    }

    fn name(&self) -> String {
        "uniform".into()
    }

    fn open(&self) -> Result<Option<Box<dyn Sampler>>, Fault> {
        Ok(None)
    }

    fn failed(&self, _: Fault) {}
}

fn encoded(value: &impl serde::Serialize) -> f64 {
    postcard::to_stdvec(value).map_or(0, |bytes| bytes.len()) as f64
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let nodes: u32 = std::env::args().nth(1).map_or(Ok(1000), |text| text.parse())?;
    let addresses: Vec<_> =
        (0..=nodes).map(|node| format!("10.0.{}.{}:8640", node / 250, node % 250)).collect();
    let placement =
        |count: u32| Placement::new(addresses[..count as usize].iter().map(|it| (it.as_str(), 1)));
    let hash = |id: SampleId| key_hash(format!("data/train/{id}.jpg").as_bytes());
    let (before, after, began) = (placement(nodes), placement(nodes + 1), Instant::now());
    let owners: Vec<u32> = (0..SAMPLES).map(|id| before.owner(hash(id)) as u32).collect();
    println!("{nodes} nodes, {SAMPLES} samples; finding all owners took {:.1?}", began.elapsed());

    let mut owned = vec![0; nodes as usize];
    owners.iter().for_each(|&owner| owned[owner as usize] += 1);
    let [least, most] = [owned.iter().min(), owned.iter().max()]
        .map(|it| f64::from(it.map_or(0, |&it| it) * nodes) / f64::from(SAMPLES));
    println!("balance: a node owns {least:.3} to {most:.3} of the mean");
    let moved = (0..SAMPLES / 10).filter(|&id| after.owner(hash(id)) as u32 != owners[id as usize]).count();
    println!("one more node moves {:.3}% of the samples", 1000.0 * moved as f64 / f64::from(SAMPLES));

    let shape = JobShape { samples: SAMPLES, groups: 0, is_scored: true, epochs: None, seed: 0 };
    let (world, job, began) = (nodes * RANKS_PER_NODE, Facts::new(shape, Default::default()), Instant::now());
    let ranks: Vec<_> = (0..world).map(|rank| Some(rank / RANKS_PER_NODE)).collect();
    let places = Places { ranks: &ranks, home: &|id| Some(owners[id as usize]) };
    let plan = job.plan(
        &PlanRequest {
            epoch: 0,
            world,
            fit: 0,
            resident: &[],
            shared: &[],
            places: Some(&places),
            groups: None,
        },
        &Uniform,
    )?;
    let local = |rank| {
        plan.share(Deal { start: 0, world }, rank, usize::MAX)
            .ids
            .iter()
            .filter(|&&id| owners[id as usize] == rank / RANKS_PER_NODE)
            .count()
    };
    let local = (0..world).map(local).sum::<usize>() as f64 / f64::from(SAMPLES);
    println!(
        "dealing to {world} ranks took {:.1?}, and {:.1}% of draws are local",
        began.elapsed(),
        100.0 * local
    );

    let (id, address, host) = (Member::new_id(), addresses[0].clone(), "node-0000".to_owned());
    let member = Member {
        id,
        address,
        host,
        is_tls: true,
        capacity: 1 << 40,
        partitions: vec![Some(0), Some(1)],
        lease: LEASE,
    };
    let ids: Vec<_> = plan.draws.ids[..1000].to_vec();
    job.report(&Report { losses: vec![1.0; ids.len()], lengths: vec![1000], ids: ids.clone() }, &Uniform);
    let (rate, everywhere) =
        (f64::from(world) * SAMPLES_PER_RANK, |bytes: f64| bytes * f64::from(nodes) / 1e6);
    println!(
        "Valkey runs {} scripts a second: a heartbeat and a read of the job's log from each node",
        2 * nodes
    );
    println!(
        "a join or a leave makes it send {:.0} MB",
        everywhere(serde_json::to_vec(&member)?.len() as f64 * f64::from(nodes))
    );
    println!("each epoch's plan makes it send {:.0} MB", everywhere(encoded(&plan.draws.ids)));
    println!(
        "{rate} losses a second make it send {:.0} MB a second",
        everywhere(encoded(&job.reported(&ids)) / 1000.0 * rate)
    );
    Ok(())
}
