//! An estimate as a table, as JSON and as a chart.

use std::time::Duration;

use anyhow::{Result, anyhow};
use awning_sim::{Bars, Cost, Training};
use bytesize::ByteSize;
use serde_json::{Map, Value, json};

use crate::output::{self, line, percent, printable};
use crate::values;

const NO_CACHE: &str = "no cache";

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Prices {
    /// Dollars for each GB that leaves the origin. Within one region of a cloud it is usually 0
    #[arg(long, default_value_t = 0.02, value_name = "DOLLARS", value_parser = values::price)]
    price_per_gb: f64,
    /// Dollars for each million requests
    #[arg(long, default_value_t = 0.4, value_name = "DOLLARS", value_parser = values::price)]
    price_per_million: f64,
}

impl Prices {
    fn of(self, cost: &Cost) -> f64 {
        cost.origin_bytes as f64 / 1e9 * self.price_per_gb
            + cost.origin_requests as f64 / 1e6 * self.price_per_million
    }
}

pub(super) struct Report {
    pub(super) training: Training,
    pub(super) costs: Vec<(String, Cost)>,
    pub(super) prices: Prices,
}

/// In its two largest units.
fn duration(seconds: f64) -> String {
    let whole = humantime::format_duration(Duration::from_secs(seconds.round() as u64)).to_string();
    whole.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

impl Report {
    /// Each row's name, and a value and its text for each column.
    fn rows(&self) -> Vec<(String, [(f64, String); 5])> {
        let row = |name: &str, cost: &Cost| {
            let dollars = self.prices.of(cost);
            let cells = [
                (cost.origin_bytes as f64, ByteSize(cost.origin_bytes).to_string()),
                (cost.origin_requests as f64, cost.origin_requests.to_string()),
                (dollars, format!("${dollars:.2}")),
                (cost.wait_seconds, duration(cost.wait_seconds)),
                (cost.repeats, percent(&cost.repeats.into())),
            ];
            (printable(name), cells)
        };
        let samplers = self.costs.iter().map(|(name, cost)| row(name, cost));
        [row(NO_CACHE, &self.training.without_cache())].into_iter().chain(samplers).collect()
    }

    pub(super) fn print_table(&self) {
        let Training { dataset, memory, epochs, pace, link, .. } = self.training;
        line(format_args!(
            "{epochs} epochs of {} samples take {} with no wait. The cache has {}.",
            dataset.samples,
            duration(f64::from(epochs) * dataset.samples as f64 / pace),
            ByteSize(memory),
        ));
        line(format_args!(
            "The trainer needs {}/s. The origin gives {}/s, and answers in {:.0} ms.\n",
            ByteSize((pace * dataset.bytes as f64 / dataset.samples as f64) as u64),
            ByteSize(link.rate as u64),
            1000.0 * link.delay,
        ));
        let row = |(name, cells): (String, [(f64, String); 5])| {
            [name].into_iter().chain(cells.map(|it| it.1)).collect()
        };
        output::table(
            &["SAMPLING", "FROM ORIGIN", "REQUESTS", "COST", "WAIT", "REPEATS"],
            self.rows().into_iter().map(row),
        );
        let Prices { price_per_gb, price_per_million } = self.prices;
        line(format_args!(
            "\nThe prices are ${price_per_gb} a GB and ${price_per_million} a million requests. Repeats can cost accuracy."
        ));
        if dataset.sharding.is_some_and(|it| it.is_scanned) {
            line("Each sampler's row includes one scan of the shards, which `awning index` would spare it.");
        }
    }

    pub(super) fn print_json(&self) {
        let priced = |cost: &Cost| {
            let mut fields = json!(cost);
            fields["dollars"] = self.prices.of(cost).into();
            fields
        };
        let samplers: Map<String, Value> =
            self.costs.iter().map(|(name, cost)| (name.clone(), priced(cost))).collect();
        let Training { dataset, link, .. } = self.training;
        output::json(&json!({
            "samples": dataset.samples,
            "bytes": dataset.bytes,
            "scan_bytes": if dataset.sharding.is_some_and(|it| it.is_scanned) { dataset.bytes } else { 0 },
            "delay_seconds": link.delay,
            "bytes_per_second": link.rate,
            "no_cache": priced(&self.training.without_cache()),
            "samplers": samplers,
        }));
    }

    pub(super) fn chart(&self) -> Result<String> {
        let rows = self.rows();
        let titles = ["From the origin", "Requests", "Cost", "The trainer waits", "Repeats"];
        let panel = |(column, title)| Bars {
            title,
            bars: rows.iter().map(|row| <(f64, String)>::clone(&row.1[column])).collect(),
        };
        let panels: Vec<_> = (0usize..).zip(titles).map(panel).collect();
        let names: Vec<_> = rows.iter().map(|row| row.0.clone()).collect();
        awning_sim::bar_chart(&names, &panels).map_err(|error| anyhow!(error))
    }
}
