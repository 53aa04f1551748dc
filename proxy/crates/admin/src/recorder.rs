//! The Prometheus recorder.

use std::time::Duration;

use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};

const SECONDS: [f64; 16] =
    [1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0];
/// Histograms hold their raw samples until they are folded in.
const UPKEEP: Duration = Duration::from_millis(500);

pub struct Metrics(pub(crate) PrometheusHandle);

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
