//! Runs the real placement, dealing and division for a large cluster, and adds up what a job makes each part send.
//!
//! `cargo run --release --example thousand_nodes [NODES [SAMPLES]]`

use std::time::{Duration, Instant};

use awning_cluster::{Member, ancestors};
use awning_core::log::encode;
use awning_core::policy::{Fault, JobShape, Report, SampleId, Sampler};
use awning_core::{Placement, key_hash};
use awning_sampling::{Deal, Division, Facts, Keys, Places, PlanRequest, SamplerSource};

/// ImageNet-21k's size, on eight ranks a node that each take this many samples a second.
const SAMPLES: u32 = 14_000_000;
const RANKS_PER_NODE: u32 = 8;
const SAMPLES_PER_RANK: f64 = 100.0;
/// A log is replaced when three times its snapshot has been appended.
const WITH_SNAPSHOTS: f64 = 4.0 / 3.0;
/// About the bytes that Valkey sends a node each second beside the log: a heartbeat's reply, and the stamps.
const CONTROL: f64 = 400.0;
/// About the bytes of an update of a portion beside its scores and draws. A node gets one each second.
const UPDATE: f64 = 200.0;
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

fn length(value: &impl serde::Serialize) -> f64 {
    encode(value).len() as f64
}

fn key(id: SampleId) -> String {
    format!("train/n{0:08}/n{0:08}_{1:05}.JPEG", id / 1000, id % 1000)
}

/// How many copies of a plan the busiest node passes on, and the most hops from a holder.
fn relay(nodes: u32) -> (u32, usize) {
    let ids: Vec<_> = (0..nodes).map(|_| Member::new_id()).collect();
    let ids: Vec<_> = ids.iter().map(String::as_str).collect();
    let paths: Vec<_> = (0..ids.len()).map(|me| ancestors(&ids, me, "job")).collect();
    let mut copies = vec![0; ids.len()];
    paths.iter().filter_map(|path| path.first()).for_each(|&parent| copies[parent] += 1);
    (copies.into_iter().max().unwrap_or(0), paths.iter().map(Vec::len).max().unwrap_or(0))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let nodes: u32 = std::env::args().nth(1).map_or(Ok(1000), |text| text.parse())?;
    let samples: u32 = std::env::args().nth(2).map_or(Ok(SAMPLES), |text| text.parse())?;
    let addresses: Vec<_> =
        (0..=nodes).map(|node| format!("10.0.{}.{}:8640", node / 250, node % 250)).collect();
    let placement =
        |count: u32| Placement::new(addresses[..count as usize].iter().map(|it| (it.as_str(), 1)));
    let hash = |id: SampleId| key_hash(format!("data/{}", key(id)).as_bytes());
    let (before, after, began) = (placement(nodes), placement(nodes + 1), Instant::now());
    let owners: Vec<u32> = (0..samples).map(|id| before.owner(hash(id)) as u32).collect();
    println!("{nodes} nodes, {samples} samples; finding all owners took {:.1?}", began.elapsed());

    let mut owned = vec![0; nodes as usize];
    owners.iter().for_each(|&owner| owned[owner as usize] += 1);
    let [least, most] = [owned.iter().min(), owned.iter().max()]
        .map(|it| f64::from(it.map_or(0, |&it| it) * nodes) / f64::from(samples));
    println!("balance: a node owns {least:.3} to {most:.3} of the mean");
    let moved = (0..samples / 10).filter(|&id| after.owner(hash(id)) as u32 != owners[id as usize]).count();
    println!("one more node moves {:.3}% of the samples", 1000.0 * moved as f64 / f64::from(samples));

    let shape = JobShape { samples, groups: 0, is_scored: true, epochs: None, seed: 0 };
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
    let local = (0..world).map(local).sum::<usize>() as f64 / f64::from(samples);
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
        protocol: awning_cluster::PROTOCOL,
        declares: true,
    };
    let rate = f64::from(world) * SAMPLES_PER_RANK;
    let (seconds, began) = (f64::from(samples) / rate, Instant::now());
    let (division, all) = (Division::new(owners, nodes as usize), 0..nodes as usize);
    let own_draws: f64 = all.clone().map(|node| length(&division.draws(node, &plan))).sum();
    let mut keys = Keys::default();
    division.members(0).iter().for_each(|&id| _ = keys.push(&key(id)));
    keys.shrink();
    let per_key = length(&(division.members(0), &keys)) / keys.len() as f64;
    println!(
        "dividing the job and its plan took {:.1?}; a portion's keys take {:.2} MB",
        began.elapsed(),
        per_key * f64::from(samples / nodes) / 1e6
    );

    // One second's reports, or one epoch's if that is shorter.
    let ids: Vec<_> = plan.draws.ids.iter().copied().take(rate as usize).collect();
    let (lengths, began) = (vec![ids.len() as u32], Instant::now());
    job.report(&Report { losses: vec![1.0; ids.len()], lengths, ids: ids.clone() }, &Uniform);
    division.note_scores(&ids);
    let news = |node| Vec::from_iter(division.news(node, Some(0)).0.into_iter().map(|id| (id, 0.5f32)));
    let per_epoch = f64::from(samples) / ids.len() as f64;
    let scores = all.map(|node| length(&news(node))).sum::<f64>() * per_epoch;
    let (reports, draws) = (length(&job.reported(&ids)) * per_epoch, length(&plan.draws.ids));
    println!("storing and sorting {} losses took {:.1?}, without a sampler", ids.len(), began.elapsed());

    let log = (reports + draws) * WITH_SNAPSHOTS;
    let located = (1.0 - local) * f64::from(samples) * per_key;
    let portions = scores + own_draws + located + UPDATE * f64::from(nodes) * seconds;
    let (copies, hops) = relay(nodes);
    let passed_on = f64::from(copies) * draws;
    let losses = serde_json::to_vec(&(&ids, vec![std::f32::consts::E; ids.len()]))?.len() as f64 * per_epoch;
    println!("an epoch takes {seconds:.1} s, and a whole plan reaches every node in {hops} hops");
    for (what, bytes) in [
        ("Valkey sends", log + CONTROL * f64::from(nodes) * seconds),
        ("the leader sends Valkey", log),
        ("the leader sends other nodes at most", log + portions + passed_on),
        ("the leader takes in at most", losses + log),
        ("the busiest other node sends", passed_on),
        ("a node with a portion gets", portions / f64::from(nodes) + draws),
    ] {
        println!("{what} {:.2} MB an epoch, or {:.1} a second", bytes / 1e6, bytes / 1e6 / seconds);
    }
    let roster = serde_json::to_vec(&member)?.len() as f64 * f64::from(nodes) * f64::from(nodes);
    println!("a join or a leave makes Valkey send {:.0} MB", roster / 1e6);
    Ok(())
}
