//! Merges the config file under the flags and the environment, and gathers the secrets.
//!
//! A key of the file becomes its flag, so both are read by one parser and can never differ.

use std::ffi::OsString;
use std::path::Path;

use awning_s3::Key;
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, Parser};
use toml::{Table, Value};

use super::Args;
use super::buckets::{self, Buckets};
use crate::usage::Usage;

const SECRETS: [&str; 5] = ["keys", "access_key", "secret_key", "admin_token", "cluster_secret"];

pub(super) struct Settings {
    pub(super) args: Args,
    pub(super) buckets: Buckets,
    pub(super) keys: Vec<Key>,
    pub(super) admin_token: Option<String>,
    pub(super) cluster_secret: Option<String>,
}

pub(super) fn settings(config: Option<&Path>, given: &ArgMatches) -> Result<Settings, Usage> {
    let in_file = |problem: String| Usage(format!("in {:?}: {problem}", config.unwrap_or("".as_ref())));
    let mut file = config.map(read).transpose().map_err(in_file)?.unwrap_or_default();
    let [listed, access_key, secret_key, admin_token, cluster_secret] = SECRETS.map(|name| file.remove(name));
    let mut buckets = buckets::of_file(file.remove("buckets")).map_err(in_file)?;

    let mut flags = vec![OsString::from("awning serve")];
    for (name, value) in &file {
        let own = flags_of(name, value).map_err(in_file)?;
        if matches!(given.value_source(name), None | Some(ValueSource::DefaultValue)) {
            let check =
                Args::try_parse_from(flags[..1].iter().cloned().chain(own.iter().map(OsString::from)));
            check.map_err(|error| in_file(Usage::from(error).0))?;
            flags.extend(own.into_iter().map(OsString::from));
        }
    }
    let args = Args::try_parse_from(flags.into_iter().chain(std::env::args_os().skip(2)))?;
    buckets::add_flags(&mut buckets, &args.bucket).map_err(Usage)?;

    let secret = |variable: &str, name: &str, value: Option<Value>| match (std::env::var(variable), value) {
        (Ok(text), _) if !text.is_empty() => Ok(Some(text)),
        (_, Some(Value::String(text))) if !text.is_empty() => Ok(Some(text)),
        (_, Some(_)) => Err(in_file(format!("{name} must be text in quotes, and not empty"))),
        (_, None) => Ok(None),
    };
    let listed = listed.map(Value::try_into::<Vec<Key>>).transpose();
    let mut keys =
        listed.map_err(|error| in_file(format!("[[keys]]: {}", error.message())))?.unwrap_or_default();
    match (
        secret("AWNING_ACCESS_KEY", "access_key", access_key)?,
        secret("AWNING_SECRET_KEY", "secret_key", secret_key)?,
    ) {
        (Some(access_key), Some(secret_key)) => {
            keys.push(Key { access_key, secret_key, buckets: None, read_only: false })
        }
        (None, None) => {}
        _ => return Err(Usage("set both AWNING_ACCESS_KEY and AWNING_SECRET_KEY, or neither".into())),
    }
    check_keys(&keys).map_err(Usage)?;
    let admin_token = secret("AWNING_ADMIN_TOKEN", "admin_token", admin_token)?;
    Ok(Settings {
        args,
        buckets,
        keys,
        admin_token: admin_token.as_deref().map(sendable).transpose()?,
        cluster_secret: secret("AWNING_CLUSTER_SECRET", "cluster_secret", cluster_secret)?,
    })
}

/// The token as a header carries it: in ASCII, and without the white space around it.
fn sendable(token: &str) -> Result<String, Usage> {
    let token = token.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic() || b" \t".contains(&byte)) {
        return Err(Usage("AWNING_ADMIN_TOKEN must be printable ASCII, or no client could send it".into()));
    }
    Ok(token.to_owned())
}

fn read(path: &Path) -> Result<Table, String> {
    let text =
        std::fs::read_to_string(path).map_err(|error| format!("cannot read it as UTF-8 text: {error}"))?;
    let text = text.trim_start_matches('\u{feff}');
    // Only the message, since the line itself may hold a secret.
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let line = error.span().map_or(1, |span| {
            text.as_bytes()[..span.start].iter().filter(|&&byte| byte == b'\n').count() + 1
        });
        format!("line {line}: {}", error.message())
    })?;
    let mut settings = Table::new();
    for (name, value) in table {
        if settings.insert(name.replace('-', "_"), value).is_some() {
            return Err(format!("{name} is given twice"));
        }
    }
    Ok(settings)
}

fn flags_of(name: &str, value: &Value) -> Result<Vec<String>, String> {
    let command = Args::command();
    let known = || command.get_arguments().filter(|arg| arg.get_id() != "config");
    let Some(arg) = known().find(|arg| arg.get_id() == name) else {
        let names = known().map(|arg| arg.get_id().as_str()).chain(SECRETS).chain(["buckets"]);
        let nearest = names.min_by_key(|other| strsim::damerau_levenshtein(name, other)).unwrap_or_default();
        return Err(format!("unknown key {name:?}; the nearest valid one is {nearest:?}"));
    };
    let flag = format!("--{}", name.replace('_', "-"));
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match (value, arg.get_action().takes_values()) {
        (Value::Boolean(on), false) => Ok(on.then_some(flag).into_iter().collect()),
        (_, false) => Err(format!("{name} must be true or false, without quotes")),
        (Value::Table(params), _) if name == "policy_param" => {
            Ok(params.iter().map(|(param, value)| format!("{flag}={param}={}", text(value))).collect())
        }
        (Value::Array(params), _) if matches!(name, "policy_param" | "disk_dir" | "bucket") => {
            Ok(params.iter().map(|it| format!("{flag}={}", text(it))).collect())
        }
        (Value::Table(_) | Value::Array(_) | Value::Boolean(_), _) => {
            Err(format!("{name} must be one text or number"))
        }
        _ => Ok(vec![format!("{flag}={}", text(value))]),
    }
}

fn check_keys(keys: &[Key]) -> Result<(), String> {
    for (at, Key { access_key, secret_key, buckets, .. }) in keys.iter().enumerate() {
        if access_key.is_empty()
            || secret_key.is_empty()
            || !access_key.bytes().all(|it| it.is_ascii_graphic() && !b"/,:".contains(&it))
        {
            return Err(format!(
                "the access key {access_key:?} needs a secret, and a name without spaces, '/', ',' or ':'"
            ));
        }
        if keys[..at].iter().any(|other| other.access_key == *access_key) {
            return Err(format!("the access key {access_key:?} is given twice"));
        }
        for bucket in buckets.iter().flatten() {
            awning_core::check_bucket_name(bucket)
                .map_err(|error| format!("the access key {access_key:?}: {}", error.message()))?;
        }
    }
    Ok(())
}
