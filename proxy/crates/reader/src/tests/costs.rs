//! What each kind of read asks of the origin.

use std::time::Duration;

use awning_core::{Error, ErrorKind};
use awning_testing::Call;
use awning_tiers::{BLOCK, Source};
use futures::FutureExt;
use futures::future::join_all;

use super::rig::{Rig, get, in_group, name, pattern, read};
use crate::{Location, Query};

const TTL: Duration = Duration::from_secs(60);

async fn rig() -> Rig {
    Rig::new(64 << 20, TTL).await.running().await
}

#[tokio::test(start_paused = true)]
async fn reads_that_miss_together_share_one_request() {
    let Rig { origin, reader, .. } = rig().await;
    origin.put("k", "data");
    for outcome in join_all((0..8).map(|_| get(&reader, "k", Query::default()))).await {
        assert_eq!(outcome.unwrap(), (Source::Miss, b"data".to_vec()));
    }
    assert_eq!(get(&reader, "k", Query::default()).await.unwrap().0, Source::Hit);
    assert_eq!(origin.take_calls(), [Call::Open]);
}

#[tokio::test(start_paused = true)]
async fn a_change_at_the_origin_shows_once_the_ttl_has_passed() {
    let Rig { origin, reader, .. } = rig().await;
    origin.put("k", "old");
    get(&reader, "k", Query::default()).await.unwrap();
    origin.put("k", "new");
    tokio::time::advance(TTL / 2).await;
    assert_eq!(get(&reader, "k", Query::default()).await.unwrap().1, b"old");
    tokio::time::advance(TTL).await;
    assert_eq!(get(&reader, "k", Query::default()).await.unwrap().1, b"new");
}

#[tokio::test(start_paused = true)]
async fn a_failed_fill_is_not_remembered() {
    let Rig { origin, reader, .. } = rig().await;
    origin.put("k", "data");
    origin.fail_next_call(Error::unavailable("down"));
    assert!(get(&reader, "k", Query::default()).await.unwrap_err().is_transient());
    assert_eq!(get(&reader, "k", Query::default()).await.unwrap().1, b"data");
}

#[tokio::test(start_paused = true)]
async fn a_get_after_a_head_gives_the_keepers_only_its_own_offer() {
    let mut rig = Rig::new(64 << 20, TTL).await;
    rig.origin.put("k", "data");
    get(&rig.reader, "k", Query { is_head: true, ..Query::default() }).await.unwrap();
    let mut reading = Box::pin(get(&rig.reader, "k", Query::default()));
    let mut orders = 0;
    while reading.as_mut().now_or_never().is_none() {
        tokio::task::yield_now().await;
        orders += rig.keepers.iter_mut().map(|keeper| usize::from(keeper.step())).sum::<usize>();
    }
    // An invalidation would be an order to each keeper.
    assert_eq!((orders, rig.origin.take_calls()), (1, vec![Call::Stat, Call::Open]));
}

#[tokio::test(start_paused = true)]
async fn a_group_is_one_request_for_all_its_samples_and_needs_no_head() {
    let rig = rig().await;
    let shard = pattern(5 * BLOCK);
    rig.origin.put("k", shard.clone());
    let version = rig.current("k").await;
    let group = 100..3 * BLOCK;
    for wanted in [2 * BLOCK..2 * BLOCK + 500, 100..700, BLOCK..BLOCK + 200] {
        let (_, bytes) = read(&rig.reader, in_group(&version, group.clone(), wanted.clone())).await.unwrap();
        assert!(bytes == shard[wanted.start as usize..wanted.end as usize]);
    }
    assert_eq!(rig.origin.take_calls(), [Call::Get(group)]);
}

#[tokio::test(start_paused = true)]
async fn a_rewritten_shard_gives_an_error_whether_or_not_its_group_is_cached() {
    let rig = rig().await;
    rig.origin.put("k", pattern(2000));
    let version = rig.current("k").await;
    read(&rig.reader, in_group(&version, 0..1000, 0..10)).await.unwrap();
    rig.origin.put("k", vec![0; 2000]);
    tokio::time::advance(2 * TTL).await;
    for group in [0..1000, 1000..2000] {
        let error = read(&rig.reader, in_group(&version, group.clone(), group)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Changed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_prefetch_stays_out_of_the_cache_until_it_is_read() {
    let Rig { origin, reader, tiers, .. } = rig().await;
    origin.put("k", "data");
    reader.reads(name("").bucket(), None).ahead(Location::Object(&name("k")));
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(origin.take_calls(), [Call::Open]);
    assert!(tiers.object(&name("k"), name("k").hash()).is_none());
    for source in [Source::Prefetched, Source::Hit] {
        assert_eq!(read(&reader, Location::Object(&name("k"))).await.unwrap().0, source);
    }
    assert_eq!(origin.take_calls(), []);
}
