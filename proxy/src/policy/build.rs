//! `awning policy build`: runs cargo, and wraps its module into a component.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::output::{items, line};

const TARGET: &str = "wasm32-unknown-unknown";
/// A quarter of Rust's default, since every instance's stack counts against `--job-memory`.
const STACK: &str = "link-arg=-zstack-size=262144";

pub(super) fn run(dir: &Path) -> Result<()> {
    ensure!(
        dir.join("Cargo.toml").is_file(),
        "{dir:?} has no Cargo.toml; start a policy with `awning policy new`"
    );
    let libraries = Command::new("rustc")
        .args(["--print", "target-libdir", "--target", TARGET])
        .current_dir(dir)
        .output();
    let libraries = libraries.context("cannot run rustc; install Rust with rustup")?.stdout;
    ensure!(
        Path::new(String::from_utf8_lossy(&libraries).trim()).is_dir(),
        "Rust lacks a target; run `rustup target add {TARGET}`"
    );

    let cargo = Command::new("cargo")
        .args([
            "rustc",
            "--lib",
            "--release",
            "--target",
            TARGET,
            "--message-format=json-render-diagnostics",
            "--",
            "-C",
            STACK,
        ])
        .envs([("CARGO_PROFILE_RELEASE_LTO", "true"), ("CARGO_PROFILE_RELEASE_STRIP", "true")])
        .current_dir(dir)
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo; install Rust with rustup")?;
    ensure!(cargo.status.success(), "the policy does not build; cargo's errors are above");
    let messages = cargo
        .stdout
        .rsplit(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    let module_in = |message: Value| {
        items(&message["filenames"])
            .iter()
            .filter_map(Value::as_str)
            .find(|it| it.ends_with(".wasm"))
            .map(PathBuf::from)
    };
    let module = messages
        .filter_map(module_in)
        .next()
        .context("cargo made no .wasm file; set crate-type = [\"cdylib\"] under [lib]")?;

    let component = awning_wasm::componentize(&fs::read(&module)?)?;
    awning_wasm::Module::compile(&component)
        .context("the crate is not a policy; declare it with `policy!`")?;
    let path = module.with_extension("component.wasm");
    fs::write(&path, component).with_context(|| format!("cannot write {path:?}"))?;
    line(path.display());
    Ok(())
}
