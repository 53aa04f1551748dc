//! `awning job`.

use std::io::Write;

use anyhow::{Result, bail};
use http::Method;
use http_body_util::BodyExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::admin_client::{Args, Content};
use crate::output::{items, line, pairs, percent, plain, size, table};
use crate::usage::Usage;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the jobs, and what each has cost the origin
    List(Args),
    /// Show a job's settings, counts and hardest samples
    Show(Named),
    /// Print every scored sample as CSV, hardest first: its key, last loss, score and draws
    #[command(mut_arg("json", |json| json.hide(true)))]
    Scores(Named),
    /// Forget a job, with its plans and scores
    Delete(Named),
}

#[derive(clap::Args)]
pub(crate) struct Named {
    /// The job
    name: String,
    #[command(flatten)]
    admin: Args,
}

impl Named {
    async fn call(&self, method: Method, in_words: impl FnOnce(&Value)) -> Result<()> {
        let path = format!("/jobs/{}", utf8_percent_encode(&self.name, NON_ALPHANUMERIC));
        self.admin.print(&self.admin.call(method, &path, Content::None).await?, in_words);
        Ok(())
    }

    async fn print_scores(&self) -> Result<()> {
        if self.admin.json {
            bail!(Usage("scores are printed as CSV alone; leave out --json".into()));
        }
        let path = format!("/scores?job={}", utf8_percent_encode(&self.name, NON_ALPHANUMERIC));
        let mut body = self.admin.send(Method::GET, &path, Content::None, "text/csv").await?;
        while let Some(frame) = body.frame().await {
            match std::io::stdout().write_all(&frame?.into_data().unwrap_or_default()) {
                Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => break,
                written => written?,
            }
        }
        Ok(())
    }
}

pub(crate) async fn run(command: Command) -> Result<()> {
    match command {
        Command::List(admin) => {
            admin.print(&admin.call(Method::GET, "/status", Content::None).await?["jobs"], print_list);
            Ok(())
        }
        Command::Show(job) => job.call(Method::GET, print_job).await,
        Command::Scores(job) => job.print_scores().await,
        Command::Delete(job) => {
            job.call(Method::DELETE, |reply| line(format_args!("Deleted {}.", plain(&reply["deleted"]))))
                .await
        }
    }
}

const COUNTS: [&str; 5] = ["READS", "CACHED", "FETCHED", "REQUESTS", "WAITED"];

/// A prefetched read was fetched for the job, so it does not count as cached.
fn counts(job: &Value) -> [String; 5] {
    let of = |source: &str| job["reads"][source].as_u64().unwrap_or(0);
    let cached = of("hit") + of("disk") + of("peer");
    let reads = cached + of("prefetched") + of("miss");
    [
        reads.to_string(),
        percent(&(cached as f64 / reads.max(1) as f64).into()),
        size(&job["origin_bytes"]),
        plain(&job["origin_requests"]),
        format!("{:.1} s", job["wait_seconds"].as_f64().unwrap_or(0.0)),
    ]
}

fn print_list(jobs: &Value) {
    if items(jobs).is_empty() {
        return line("No jobs.");
    }
    let row = |job: &Value| {
        ["job", "state", "policy", "epoch"]
            .map(|field| plain(&job[field]))
            .into_iter()
            .chain(counts(job))
            .collect()
    };
    table(&[&["JOB", "STATE", "POLICY", "EPOCH"][..], &COUNTS].concat(), items(jobs).iter().map(row));
}

fn print_job(job: &Value) {
    let fields = ["state", "bucket", "samples", "scored", "epoch", "policy"].map(|it| (it, plain(&job[it])));
    let others = [
        ("parameters", pairs(&job["params"])),
        ("coverage", percent(&job["coverage"])),
        ("reads", pairs(&job["reads"])),
    ];
    let rows = fields.into_iter().chain(others).map(|(name, value)| vec![name.to_owned(), value]);
    table(&["job".to_owned(), plain(&job["job"])], rows);
    line("");
    table(&COUNTS, [counts(job).to_vec()]);
    if !items(&job["hardest"]).is_empty() {
        line("");
        let row = |sample: &Value| ["key", "loss", "score"].map(|field| plain(&sample[field])).to_vec();
        table(&["HARDEST", "LOSS", "SCORE"], items(&job["hardest"]).iter().map(row));
    }
}
