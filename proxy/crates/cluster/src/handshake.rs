//! How two peers prove that they know the secret, without sending it.
//!
//! The caller sends [`PREFACE`] and its version, and gets a nonce. It sends its own nonce and its proof,
//! and only then gets the other's. Each proof is an HMAC over its role, both nonces and the called node's id.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Nodes of different versions cannot read each other's calls or logs.
const PROTOCOL: u8 = 1;
/// No HTTP request starts so, since a method has no slash.
pub const PREFACE: &[u8] = b"AWNING-PEER/";

pub(crate) struct Secret(Vec<u8>);

impl Secret {
    pub(crate) fn new(secret: &str) -> Self {
        Self(secret.into())
    }

    fn mac(&self, parts: &[&[u8]]) -> io::Result<Hmac<Sha256>> {
        Ok(parts.iter().fold(Hmac::new_from_slice(&self.0).map_err(io::Error::other)?, Mac::chain_update))
    }

    /// What Valkey keeps, to tell a node with another secret.
    pub(crate) fn fingerprint(&self) -> String {
        let encode = |mac: Hmac<Sha256>| {
            hex_simd::encode_to_string(mac.finalize().into_bytes(), hex_simd::AsciiCase::Lower)
        };
        self.mac(&[b"fingerprint"]).map(encode).unwrap_or_default()
    }
}

async fn receive<const N: usize>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await.map(|_| bytes)
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), parts: &[&[u8]]) -> io::Result<()> {
    stream.write_all(&parts.concat()).await?;
    stream.flush().await
}

fn check(expected: Hmac<Sha256>, given: [u8; 32]) -> io::Result<()> {
    expected
        .verify_slice(&given)
        .map_err(|_| io::Error::other("it has another secret, or expects another node"))
}

pub(crate) struct Dialer {
    pub(crate) tls: Arc<rustls::ClientConfig>,
    pub(crate) secret: Secret,
    pub(crate) patience: Duration,
}

impl Dialer {
    fn nonce(&self) -> io::Result<[u8; 16]> {
        let mut nonce = [0; 16];
        let filled = self.tls.crypto_provider().secure_random.fill(&mut nonce);
        filled.map(|()| nonce).map_err(|_| io::Error::other("no random numbers"))
    }

    pub(crate) async fn greet(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        id: &str,
    ) -> io::Result<()> {
        send(stream, &[PREFACE, &[PROTOCOL]]).await?;
        let (theirs, ours) = (receive::<16>(stream).await?, self.nonce()?);
        let proof = |role: &[u8]| self.secret.mac(&[role, &theirs, &ours, id.as_bytes()]);
        send(stream, &[&ours, &proof(b"caller")?.finalize().into_bytes()]).await?;
        check(proof(b"called")?, receive(stream).await?)
    }

    /// The preface has been read.
    pub(crate) async fn welcome(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        id: &str,
    ) -> io::Result<()> {
        if receive(stream).await? != [PROTOCOL] {
            return Err(io::Error::other("it speaks another version"));
        }
        let ours = self.nonce()?;
        send(stream, &[&ours]).await?;
        let theirs = receive::<16>(stream).await?;
        let proof = |role: &[u8]| self.secret.mac(&[role, &ours, &theirs, id.as_bytes()]);
        check(proof(b"caller")?, receive(stream).await?)?;
        send(stream, &[&proof(b"called")?.finalize().into_bytes()]).await
    }
}
