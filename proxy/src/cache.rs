//! `awning warm` and `awning invalidate`.

use anyhow::{Result, bail};
use futures::TryStreamExt;
use http::Method;
use http_body_util::BodyExt;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use crate::admin_client::{self, Content};
use crate::output::{line, plain, size};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The objects whose keys start so
    #[arg(value_name = "s3://BUCKET/PREFIX", value_parser = crate::values::place)]
    place: (String, String),
    #[command(flatten)]
    admin: admin_client::Args,
}

impl Args {
    fn content(&self) -> Content {
        Content::Json(json!({"bucket": self.place.0, "prefix": self.place.1}))
    }
}

pub(crate) async fn invalidate(args: &Args) -> Result<()> {
    let reply = args.admin.call(Method::POST, "/invalidate", args.content()).await?;
    args.admin.print(&reply, |reply| line(format_args!("Dropped {} cached entries.", reply["invalidated"])));
    Ok(())
}

pub(crate) async fn warm(args: &Args) -> Result<()> {
    let mut lines = args
        .admin
        .send(Method::POST, "/warm", args.content(), "application/x-ndjson")
        .await?
        .into_data_stream();
    let bar = ProgressBar::new(0)
        .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} objects found, {msg}")?);
    let (mut pending, mut progress) = (Vec::new(), Value::Null);
    let count = |progress: &Value, field: &str| progress[field].as_u64().unwrap_or(0);
    while let Some(chunk) = lines.try_next().await? {
        pending.extend_from_slice(&chunk);
        while let Some(end) = pending.iter().position(|&byte| byte == b'\n') {
            progress = args.admin.parse(pending.drain(..=end).as_slice())?;
            bar.set_length(count(&progress, "listed"));
            bar.set_position(count(&progress, "objects") + count(&progress, "failed"));
            bar.set_message(size(&progress["bytes"]));
        }
    }
    bar.finish_and_clear();
    args.admin.print(&progress, |done| {
        line(format_args!("Warmed {} objects, {}.", done["objects"], size(&done["bytes"])));
        if count(done, "bytes") > count(done, "capacity") {
            line(format_args!(
                "That is more than the cache's {}, so the policy chose what stays.",
                size(&done["capacity"])
            ));
        }
    });
    if count(&progress, "failed") > 0 {
        bail!("{} objects failed, the first being {}", progress["failed"], plain(&progress["first_error"]));
    }
    Ok(())
}
