//! What a job does when a part below it fails.

use std::time::Duration;

use awning_core::{Error, Result};
use serde_json::{Value, json};

use super::rig::{EXPIRY, Rig};
use crate::Route;

async fn define(rig: &Rig) -> Result<Value> {
    rig.origin.put("a", "first");
    rig.origin.put("b", "second");
    rig.call(Route::Job, json!({ "job": "j", "bucket": "data" })).await
}

#[tokio::test(start_paused = true)]
async fn a_panic_while_indexing_is_an_internal_error_and_the_job_can_be_defined_again() {
    let rig = Rig::new().await;
    rig.origin.panic_in_next_call();
    assert_eq!(define(&rig).await.unwrap_err().code(), "InternalError");
    assert_eq!(define(&rig).await.unwrap()["samples"], 2);
}

#[tokio::test(start_paused = true)]
async fn only_the_origins_trouble_is_reported_as_the_origins() {
    let rig = Rig::new().await;
    for (error, code) in
        [(Error::unavailable("down"), "OriginUnavailable"), (Error::internal("a bug"), "InternalError")]
    {
        rig.origin.fail_next_call(error);
        assert_eq!(define(&rig).await.unwrap_err().code(), code);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_save_of_parameters_leaves_a_concurrent_change_in_place() {
    let rig = Rig::new().await;
    define(&rig).await.unwrap();
    let set = |params| rig.call(Route::Params { job: "j".into() }, params);
    let held = rig.logs.fail_next_write();
    let later = async {
        tokio::time::sleep(Duration::from_millis(10)).await;
        set(json!({ "kept": 2 })).await
    };
    let release = async {
        tokio::time::sleep(Duration::from_millis(20)).await;
        drop(held);
    };
    let (failed, succeeded, ()) = tokio::join!(set(json!({ "lost": 1 })), later, release);
    assert!(failed.is_err() && succeeded.is_ok());
    for rig in [&rig, &rig.restarted().await] {
        assert_eq!(rig.jobs.details("j").await.unwrap()["params"], json!({ "kept": 2 }));
    }
}

#[tokio::test(start_paused = true)]
async fn a_plan_is_not_handed_out_until_it_is_stored() {
    let rig = Rig::new().await;
    define(&rig).await.unwrap();
    drop(rig.logs.fail_next_write());
    assert_eq!(rig.plan("j", 0).await.unwrap_err().code(), "StateUnavailable");
    assert_eq!(rig.plan("j", 0).await.unwrap().len(), 2);
    assert_eq!(rig.restarted().await.jobs.details("j").await.unwrap()["coverage"], 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_sample_that_fails_has_a_frame_of_its_own() {
    let rig = Rig::new().await;
    define(&rig).await.unwrap();
    rig.origin.fail_next_call(Error::denied("no"));
    assert_eq!(
        rig.batch("j", &[1, 0]).await,
        [(1, 403, b"AccessDenied: no".to_vec()), (0, 200, b"first".to_vec())]
    );
}

#[tokio::test(start_paused = true)]
async fn an_idle_job_is_forgotten_with_its_log() {
    let rig = Rig::new().await;
    define(&rig).await.unwrap();
    for is_known in [true, false] {
        tokio::time::advance(EXPIRY * 2 / 3).await;
        rig.jobs.keep_up().await;
        assert_eq!(rig.restarted().await.jobs.details("j").await.is_ok(), is_known);
    }
}
