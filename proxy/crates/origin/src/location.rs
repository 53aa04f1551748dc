//! The URL of a bucket's origin.

use std::path::PathBuf;

use awning_core::is_bucket_name;
use percent_encoding::percent_decode_str;

use crate::OpenError;

const FORMS: &str = "give s3://BUCKET, http(s)://HOST/BUCKET, gs://BUCKET, az://CONTAINER, hf://datasets/OWNER/NAME, \
                     hf://OWNER/NAME or a folder";

#[derive(Debug, PartialEq)]
pub(crate) enum Location {
    /// `server` is as `--origin` takes it.
    S3 {
        server: String,
        bucket: String,
    },
    Gcs(String),
    Azure(String),
    Hub(Repository),
    Folder(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Repository {
    pub(crate) is_dataset: bool,
    /// `OWNER/NAME`.
    pub(crate) id: String,
    pub(crate) revision: String,
}

impl Location {
    /// Also gives the path within it, as it was typed.
    pub(crate) fn parse(url: &str) -> Result<(Self, &str), OpenError> {
        let Some((scheme, rest)) = url.split_once("://") else { return Ok((Self::Folder(url.into()), "")) };
        let bucket = |text| match first_part(text) {
            (name, path) if is_bucket_name(name) => Ok((name.to_owned(), path)),
            _ => Err(OpenError(format!("its URL names no bucket; {FORMS}"))),
        };
        // The URL is not repeated, since it may hold a secret.
        if rest.contains('?') || first_part(rest).0.contains('@') {
            return Err(OpenError(
                "its URL has a login or a query; give credentials in the environment or --config".into(),
            ));
        }
        match scheme.to_ascii_lowercase().as_str() {
            "s3" => bucket(rest).map(|(bucket, path)| (Self::S3 { server: "s3://".into(), bucket }, path)),
            scheme @ ("http" | "https") => {
                let (host, rest) = first_part(rest);
                let server = format!("{scheme}://{}", host.to_ascii_lowercase());
                bucket(rest).map(|(bucket, path)| (Self::S3 { server, bucket }, path))
            }
            "gs" => bucket(rest).map(|(bucket, path)| (Self::Gcs(bucket), path)),
            "az" => bucket(rest).map(|(container, path)| (Self::Azure(container), path)),
            "hf" => Repository::parse(rest).map(|(repository, path)| (Self::Hub(repository), path)),
            _ => Err(OpenError(format!("the scheme {scheme:?} is unknown; {FORMS}"))),
        }
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::S3 { server, bucket } if server == "s3://" => write!(out, "s3://{bucket}"),
            Self::S3 { server, bucket } => write!(out, "{server}/{bucket}"),
            Self::Gcs(bucket) => write!(out, "gs://{bucket}"),
            Self::Azure(container) => write!(out, "az://{container}"),
            Self::Hub(it) => write!(out, "hf://{}@{}", it.path(), it.revision),
            Self::Folder(path) => write!(out, "{}", path.display()),
        }
    }
}

fn first_part(text: &str) -> (&str, &str) {
    text.split_once('/').unwrap_or((text, ""))
}

impl Repository {
    fn parse(text: &str) -> Result<(Self, &str), OpenError> {
        let of_dataset = text.strip_prefix("datasets/");
        let (owner, rest) = first_part(of_dataset.or(text.strip_prefix("models/")).unwrap_or(text));
        let (name, mut path) = first_part(rest);
        let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
        let mut revision = percent_decode_str(revision).decode_utf8_lossy().into_owned();
        if !is_bucket_name(owner) || !is_bucket_name(name) || matches!(revision.as_str(), "" | "." | "..") {
            return Err(OpenError(
                "give the Hub's URL as hf://datasets/OWNER/NAME[@REVISION] or hf://OWNER/NAME[@REVISION]"
                    .into(),
            ));
        }
        // The Hub's own branches have slashes: refs/convert/parquet and refs/pr/1.
        if revision == "refs" {
            let (kind, rest) = first_part(path);
            let (last, rest) = first_part(rest);
            (revision, path) = (format!("refs/{kind}/{last}"), rest);
        } else if revision == "~parquet" {
            revision = "refs/convert/parquet".into();
        }
        Ok((Self { is_dataset: of_dataset.is_some(), id: format!("{owner}/{name}"), revision }, path))
    }

    /// As the Hub's pages and files have it.
    pub(crate) fn path(&self) -> String {
        if self.is_dataset { format!("datasets/{}", self.id) } else { self.id.clone() }
    }
}

#[test]
fn a_url_splits_into_a_store_and_a_path() {
    for (url, store, path) in [
        ("S3://b/p/q", "s3://b", "p/q"),
        ("https://Host:9/b/", "https://host:9/b", ""),
        ("gs://b", "gs://b", ""),
        ("az://c/a b", "az://c", "a b"),
        ("hf://datasets/o/n/data/*.parquet", "hf://datasets/o/n@main", "data/*.parquet"),
        ("hf://datasets/o/n@refs/convert/parquet/en", "hf://datasets/o/n@refs/convert/parquet", "en"),
        ("hf://o/n@a%2Fb/c", "hf://o/n@a/b", "c"),
        ("some/folder", "some/folder", ""),
    ] {
        let (location, rest) = Location::parse(url).unwrap();
        assert_eq!((location.to_string().as_str(), rest), (store, path));
    }
    for wrong in
        ["ftp://b", "s3://", "http://host", "http://me:secret@host/b", "az://c?sig=secret", "hf://datasets/o"]
    {
        assert!(!Location::parse(wrong).unwrap_err().0.contains("secret"));
    }
}
