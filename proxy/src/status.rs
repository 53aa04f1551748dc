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
        let drives = items(&status["drives"]).iter().map(|it| {
            let mode = if it["direct_io"] == true { "direct" } else { "buffered" }.to_owned();
            vec![
                plain(&it["path"]),
                plain(&it["node"]),
                size(&it["bytes"]),
                size(&it["capacity"]),
                plain(&it["objects"]),
                mode,
            ]
        });
        if drives.len() > 0 {
            table(&["DRIVE", "NODE", "USED", "CAPACITY", "OBJECTS", "I/O"], drives);
            line("");
        }
        let buckets = items(&status["buckets"]).iter().map(|it| {
            let state = if it["error"].is_null() { "up".to_owned() } else { plain(&it["error"]) };
            vec![plain(&it["name"]), plain(&it["url"]), state]
        });
        if buckets.len() > 0 {
            table(&["BUCKET", "ORIGIN", "STATE"], buckets);
            line("");
        }
        let peers = items(&status["peers"]).iter().map(|it| {
            let state = if it["self"] == true {
                "this node"
            } else if it["reachable"] == true {
                "up"
            } else {
                "unreachable"
            };
            vec![
                plain(&it["address"]),
                percent(&it["share"]),
                size(&it["bytes"]),
                size(&it["capacity"]),
                percent(&it["hit_ratio"]),
                state.to_owned(),
            ]
        });
        if peers.len() > 0 {
            table(&["ADDRESS", "SHARE", "USED", "CAPACITY", "HIT RATIO", "STATE"], peers);
            status["cluster"]["error"].is_string().then(|| line(plain(&status["cluster"]["error"])));
            line("");
        }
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
