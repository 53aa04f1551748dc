//! The files, commands, hashes and requests that the credential providers ask for.

use std::time::Duration;

use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use http_body_util::{BodyExt, Full, Limited};
use reqsign_core::{CommandOutput, Context, OsEnv};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::HttpClient;

const PROVIDER_TIMEOUT: Duration = Duration::from_secs(10);
/// Off EC2 the metadata service does not answer at all, and the start should not wait long for it.
const METADATA_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn context(client: HttpClient) -> Context {
    let context = Context::new().with_env(OsEnv).with_crypto(System).with_file_read(System);
    context.with_command_execute(System).with_http_send(Http(client))
}

fn unexpected(error: impl std::fmt::Display) -> reqsign_core::Error {
    reqsign_core::Error::unexpected(error.to_string())
}

#[derive(Debug)]
struct System;

impl reqsign_core::FileRead for System {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        tokio::fs::read(path).await.map_err(|error| unexpected(&error).with_source(error))
    }
}

impl reqsign_core::CommandExecute for System {
    async fn command_execute(&self, program: &str, args: &[&str]) -> reqsign_core::Result<CommandOutput> {
        let mut command = std::process::Command::new(program);
        command.args(args);
        let run = timeout(PROVIDER_TIMEOUT, tokio::task::spawn_blocking(move || command.output()));
        let output = run.await.map_err(unexpected)?.map_err(unexpected)?.map_err(unexpected)?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }
}

impl reqsign_core::crypto::CryptoProvider for System {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        Ok(Sha1::digest(input).into())
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        Ok(Sha256::digest(input).into())
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        Ok(Hmac::<Sha1>::new_from_slice(key)
            .map_err(unexpected)?
            .chain_update(input)
            .finalize()
            .into_bytes()
            .into())
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        Ok(Hmac::<Sha256>::new_from_slice(key)
            .map_err(unexpected)?
            .chain_update(input)
            .finalize()
            .into_bytes()
            .into())
    }
}

#[derive(Debug)]
struct Http(HttpClient);

impl reqsign_core::HttpSend for Http {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        let is_probe = request.uri().path() == "/latest/api/token";
        let exchange = async {
            let request = request.map(|body| Full::new(body).map_err(|never| match never {}).boxed_unsync());
            let (parts, body) = self.0.request(request).await.map_err(unexpected)?.into_parts();
            let body = Limited::new(body, 1 << 20).collect().await.map_err(unexpected)?;
            Ok(http::Response::from_parts(parts, body.to_bytes()))
        };
        timeout(if is_probe { METADATA_TIMEOUT } else { PROVIDER_TIMEOUT }, exchange)
            .await
            .map_err(unexpected)?
    }
}
