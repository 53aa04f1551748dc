//! One commit of a repository on the Hugging Face Hub, as a bucket that can only be read.
//!
//! The Hub limits its requests, but not those to the CDN that it redirects to. So the list of files is fetched
//! once, and answers every listing and HEAD, and a file's link to the CDN is kept until it expires.

mod client;
mod quota;
mod tree;

use std::ops::Range;
use std::sync::Arc;

use awning_core::{Error, Op, RangeSpec, Result, encode_path, encode_query};
use http::header::CONTENT_RANGE;
use http::{StatusCode, Uri};
use serde::Deserialize;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use tokio::sync::OnceCell;

use self::client::{Client, json};
use self::tree::{Entry, File, Tree};
use crate::answer::answer_read;
use crate::listing::Listing;
use crate::location::Repository;
use crate::meters::Meters;
use crate::reads::cut;
use crate::{ByteStream, Config, OpenError, Options, Request, Response};

const MAX_FILES: usize = 2_000_000;

pub(crate) struct Hub {
    client: Client,
    /// Its revision is a commit.
    repository: Repository,
    /// The only folder that is read, with its slash.
    prefix: String,
    tree: OnceCell<Tree>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Commit {
    sha: String,
    #[serde(default)]
    last_modified: String,
}

fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Hub {
    /// Makes the repository's revision a commit. If it is one already, the Hub is not asked yet.
    pub(crate) async fn open(
        repository: &mut Repository,
        prefix: &str,
        config: &Config,
        options: &mut Options,
        meters: Arc<Meters>,
    ) -> Result<Self, OpenError> {
        let client = Client::open(config, options, meters)?;
        let mut hub =
            Self { client, repository: repository.clone(), prefix: prefix.to_owned(), tree: OnceCell::new() };
        if !is_commit(&repository.revision) {
            repository.revision =
                hub.commit().await.map_err(|error| OpenError(error.message().to_owned()))?.sha;
            hub.repository = repository.clone();
        }
        Ok(hub)
    }

    pub(crate) fn has_credentials(&self) -> bool {
        self.client.has_token()
    }

    fn api(&self, call: &str, rest: &str) -> Result<Uri> {
        let Repository { is_dataset, id, revision } = &self.repository;
        let kind = if *is_dataset { "datasets" } else { "models" };
        self.client.url(&format!("/api/{kind}/{id}/{call}/{}{rest}", encode_query(revision)))
    }

    async fn commit(&self) -> Result<Commit> {
        let url = self.api("revision", "?expand=sha&expand=lastModified")?;
        let commit: Commit =
            json(&mut self.client.get(Op::HeadBucket, url, None, &self.repository).await?.1).await?;
        if is_commit(&commit.sha) { Ok(commit) } else { Err(Error::bad_gateway("The Hub named no commit.")) }
    }

    async fn load_tree(&self) -> Result<Tree> {
        let modified = OffsetDateTime::parse(&self.commit().await?.last_modified, &Rfc3339);
        let folder =
            self.prefix.strip_suffix('/').map(|it| format!("/{}", encode_query(it))).unwrap_or_default();
        let mut next = Some(self.api("tree", &format!("{folder}?recursive=true"))?);
        let mut entries: Vec<Entry> = Vec::new();
        while let Some(url) = next {
            let mut page = match self.client.get(Op::ListObjectsV2, url.clone(), None, &self.repository).await
            {
                Err(error) if error.code() == "NoSuchKey" => break,
                page => page?.1,
            };
            next = client::next_page(&url, &page.headers)?;
            let more: Vec<Entry> = json(&mut page).await?;
            if (more.is_empty() && next.is_some()) || entries.len() > MAX_FILES {
                return Err(Error::too_large(
                    "The repository's list of files has no end. Name a folder in its URL.",
                ));
            }
            entries.extend(more);
        }
        Ok(Tree::new(entries, modified.ok().and_then(|it| it.unix_timestamp().try_into().ok()).unwrap_or(0)))
    }

    pub(crate) async fn send(&self, request: Request) -> Result<Response> {
        let is_known = matches!(
            request.op,
            Op::GetObject | Op::HeadObject | Op::HeadBucket | Op::ListObjects | Op::ListObjectsV2
        );
        if !is_known || request.param("versionId").is_some_and(|version| version != "null") {
            let op = request.op.name();
            return Err(Error::not_implemented(format!(
                "The Hub can only be read, at one commit, so it has no such {op}."
            )));
        }
        let tree = self.tree.get_or_try_init(|| self.load_tree()).await?;
        match request.op {
            Op::HeadBucket => Ok(Response::empty(StatusCode::OK)),
            Op::ListObjects | Op::ListObjectsV2 => Listing::of(&request).map(|it| it.reply(&tree.list(&it))),
            _ => {
                let file = tree.find(&request.key).ok_or_else(|| Error::no_such_key(&request.key))?;
                let (response, range) = answer_read(&request, file.size, &file.etag, tree.modified)?;
                if range.is_empty() {
                    Ok(response)
                } else {
                    Ok(Response { body: self.read(file, range).await?, ..response })
                }
            }
        }
    }

    async fn read(&self, file: &File, range: Range<u64>) -> Result<ByteStream> {
        let spec = RangeSpec::From { first: range.start, last: Some(range.end - 1) };
        let response = self.follow_link(file, (range != (0..file.size)).then_some(spec)).await?;
        let expected = RangeSpec::content_range(&range, file.size);
        match response.status {
            StatusCode::PARTIAL_CONTENT
                if response.headers.get(CONTENT_RANGE) == expected.get(CONTENT_RANGE) =>
            {
                Ok(response.body)
            }
            StatusCode::OK if response.content_length() == Some(file.size) => Ok(cut(response.body, range)),
            _ => Err(Error::bad_gateway(format!(
                "The Hub sent other bytes of {:?} than its list of files promised.",
                file.path
            ))),
        }
    }

    async fn follow_link(&self, file: &File, range: Option<RangeSpec>) -> Result<Response> {
        let get = |url| self.client.get(Op::GetObject, url, range, &self.repository);
        let mut expired = None;
        loop {
            // Held while the Hub is asked, so that the reads of one file ask it once.
            let mut link = file.link.lock().await;
            let Some(url) = link.clone().filter(|url| Some(url) != expired.as_ref()) else {
                let Repository { revision, .. } = &self.repository;
                let path =
                    format!("/{}/resolve/{revision}/{}", self.repository.path(), encode_path(&file.path));
                let (url, response) = get(self.client.url(&path)?).await?;
                *link = Some(url);
                return Ok(response);
            };
            drop(link);
            match get(url.clone()).await {
                Err(error) if error.status().is_client_error() && expired.is_none() => expired = Some(url),
                outcome => return outcome.map(|(_, response)| response),
            }
        }
    }
}
