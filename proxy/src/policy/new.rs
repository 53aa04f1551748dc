//! `awning policy new`. The new crate gets its own copy of the SDK, so it needs no checkout of Awning.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::output::line;
use crate::usage::Usage;

macro_rules! embedded {
    ($($path:literal),* $(,)?) => {
        &[$((concat!("sdk/", $path), include_str!(concat!("../../../sdk/", $path)))),*]
    };
}

const SDK: &[(&str, &str)] = embedded![
    "wit/policy.wit",
    "wit/groups/groups.wit",
    "wit/pacing/pacing.wit",
    "rust/src/pacing.rs",
    "rust/Cargo.toml",
    "rust/src/eviction.rs",
    "rust/src/grouping.rs",
    "rust/src/guest.rs",
    "rust/src/heap.rs",
    "rust/src/lib.rs",
    "rust/src/params.rs",
    "rust/src/planned.rs",
    "rust/src/queue.rs",
    "rust/src/random.rs",
    "rust/src/sampling.rs",
    "rust/src/testing.rs",
    "rust/src/window.rs",
];
const TEMPLATE: &[(&str, &str)] = &[
    ("Cargo.toml", include_str!("../../../sdk/template/Cargo.toml.in")),
    ("src/lib.rs", include_str!("../../../sdk/template/src/lib.rs")),
    (".gitignore", "/target/\n"),
];

pub(super) fn run(dir: &Path) -> Result<()> {
    let absolute = std::path::absolute(dir)?;
    let folder = absolute.file_name().unwrap_or_default().to_string_lossy();
    let name = folder.replace(|char: char| !char.is_ascii_alphanumeric() && char != '_', "-");
    let name = name.trim_start_matches(|char: char| !char.is_ascii_alphabetic());
    let is_taken = matches!(
        name.replace('_', "-").as_str(),
        "awning-policy" | "fastrand" | "policy" | "uniform" | "native"
    );
    let name = if is_taken || name.is_empty() {
        format!("my-{name}").trim_end_matches('-').to_owned()
    } else {
        name.to_owned()
    };
    ensure!(
        name.len() <= 64,
        Usage(format!("{dir:?} names the policy, so it must have at most 64 characters"))
    );
    let is_free = fs::read_dir(dir)
        .map_or(!dir.exists(), |mut entries| entries.all(|it| it.is_ok_and(|it| it.file_name() == ".git")));
    ensure!(is_free, "{dir:?} is not empty; give a new folder");

    for (path, text) in SDK.iter().chain(TEMPLATE) {
        let path = dir.join(path);
        let written = path
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(&path, text.replace("{{name}}", &name)));
        written.with_context(|| format!("cannot write {path:?}"))?;
    }
    let dir = dir.display();
    line(format_args!(
        "Made the policy {name}. Edit {dir}/src/lib.rs, test it with `cargo test`, and then:\n"
    ));
    line(format_args!("    awning policy set \"$(awning policy build {dir})\""));
    Ok(())
}

#[test]
fn every_source_of_the_sdk_is_embedded() {
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../sdk/rust/src")).unwrap() {
        let path = format!("sdk/rust/src/{}", file.unwrap().file_name().display());
        assert!(SDK.iter().any(|(embedded, _)| *embedded == path), "{path}");
    }
}
