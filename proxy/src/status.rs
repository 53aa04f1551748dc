//! `awning status`.

use anyhow::Result;
use http::Method;

use crate::admin_client::{Args, Content};
use crate::output::{items, line, pairs, percent, plain, size, table};
use crate::policy::{print_policy, print_shadow};

pub(crate) async fn run(args: &Args) -> Result<()> {
    args.print(&args.call(Method::GET, "/status", Content::None).await?, |status| {
        print_policy(&status["policy"]);
        if !status["shadow"].is_null() {
            print_shadow(&status["shadow"]);
        }
        line("");
        let partitions = items(&status["partitions"]).iter().map(|it| {
            let (used, capacity) = (size(&it["bytes"]), size(&it["capacity"]));
            vec![
                plain(&it["partition"]),
                plain(&it["node"]),
                used,
                capacity,
                plain(&it["objects"]),
                plain(&it["evictions"]),
            ]
        });
        table(&["PARTITION", "NODE", "USED", "CAPACITY", "OBJECTS", "EVICTIONS"], partitions);
        line("");
        let jobs = items(&status["jobs"]).iter().map(|job| {
            let ignored =
                items(&job["ignored_params"]).iter().map(|name| format!(" (ignored: {})", plain(name)));
            let fields = ["job", "bucket", "samples", "epoch", "policy"].map(|field| plain(&job[field]));
            fields
                .into_iter()
                .chain([percent(&job["coverage"]), pairs(&job["params"]) + &ignored.collect::<String>()])
                .collect()
        });
        match jobs.len() {
            0 => line("No jobs."),
            _ => table(&["JOB", "BUCKET", "SAMPLES", "EPOCH", "POLICY", "COVERAGE", "PARAMETERS"], jobs),
        }
    });
    Ok(())
}
