//! `/metrics`: what has been recorded, and what is read off the node just now.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::failure::Failure;
use crate::state::Shared;

pub(crate) async fn scrape(State(admin): Shared) -> Result<impl IntoResponse, Failure> {
    let render = move || {
        let gauges = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&gauges, || awning_node::record_gauges(&admin.node));
        Ok(admin.metrics.0.render() + &gauges.handle().render())
    };
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], awning_core::blocking(render).await?))
}
