//! `awning policy check`.

use anyhow::{Context, Result};
use serde_json::json;

use super::remote::print_parameters;
use crate::logging;
use crate::output::{self, line, percent, size};

pub(super) fn run(name_or_file: &str, params: &[(String, String)], as_json: bool) -> Result<()> {
    logging::start(logging::Format::Text);
    let policy = super::load::load(name_or_file, params)?;
    let checked =
        awning_node::policy::check(&policy).with_context(|| format!("{} fails the check", policy.name()))?;
    let module = &policy.module;
    let report = json!({
        "name": module.name, "summary": module.summary, "sha256": module.sha256, "parameters": module.parameters,
        "eviction": checked.eviction, "sampling": checked.sampling, "grouping": checked.grouping,
    });
    if as_json {
        output::json(&report);
        return Ok(());
    }
    line(format_args!("{} passes. {}", module.name, module.summary));
    print_parameters(&report["parameters"]);
    match checked.eviction {
        Some(cost) => {
            let (hits, memory) = (percent(&cost.hit_ratio.into()), size(&cost.memory_bytes.into()));
            line(format_args!(
                "Eviction: {} ns a read, {memory} of memory, {hits} hits",
                cost.nanos_per_read
            ));
        }
        None => line("Eviction: none, so the cache fills once and keeps what it has"),
    }
    match checked.sampling {
        Some(cost) => {
            let memory = size(&cost.memory_bytes.into());
            line(format_args!(
                "Sampling: {} ns a loss, {} ns a draw, {memory} of memory",
                cost.nanos_per_loss, cost.nanos_per_draw
            ));
        }
        None => line("Sampling: none, so epochs are shuffled uniformly"),
    }
    if let Some(cost) = checked.grouping {
        let memory = size(&cost.memory_bytes.into());
        line(format_args!("Grouping: {} ns a draw, {memory} of memory", cost.nanos_per_draw));
    }
    Ok(())
}
