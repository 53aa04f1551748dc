//! The Prometheus recorder and `/metrics`.

use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};

use crate::{Failure, Shared};

const SECONDS: [f64; 16] =
    [1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0];
/// Histograms hold their raw samples until they are folded in.
const UPKEEP: Duration = Duration::from_millis(500);

pub struct Metrics(PrometheusHandle);

impl Metrics {
    /// Call it once, inside a runtime, before anything records.
    pub fn install() -> Result<Self, BuildError> {
        let handle = PrometheusBuilder::new().set_buckets(&SECONDS)?.install_recorder()?;
        let folded = handle.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP).await;
                folded.run_upkeep();
            }
        });
        Ok(Self(handle))
    }
}

pub(crate) async fn scrape(State(admin): Shared) -> Result<impl IntoResponse, Failure> {
    let render = move || {
        let gauges = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&gauges, || admin.engine.record_gauges());
        Ok(admin.metrics.0.render() + &gauges.handle().render())
    };
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], awning_engine::blocking(render).await?))
}
