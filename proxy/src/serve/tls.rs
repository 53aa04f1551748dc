//! TLS for both ports. The files are watched, so a renewed certificate needs no restart.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use awning_origin::tls_provider;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

const WATCH: Duration = Duration::from_secs(1);

#[derive(Debug)]
struct Current(ArcSwap<CertifiedKey>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }
}

pub(super) fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let paths = [certificate.to_owned(), key.to_owned()];
    let mut seen = read(&paths)?;
    let current = Arc::new(Current(ArcSwap::from_pointee(parse(&paths, &seen)?)));
    let config = ServerConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions()?;
    let mut config = config.with_no_client_auth().with_cert_resolver(current.clone());
    // The admin port speaks only HTTP/1.1, and HTTP/2 would put all of a client's requests on one connection, and so on one worker.
    config.alpn_protocols = vec![b"http/1.1".to_vec(), b"h2".to_vec()];
    std::thread::Builder::new().name("certificates".into()).spawn(move || {
        loop {
            std::thread::sleep(WATCH);
            let Some(files) = read(&paths).ok().filter(|files| *files != seen) else { continue };
            match parse(&paths, &files) {
                Ok(renewed) => {
                    current.0.store(Arc::new(renewed));
                    tracing::info!("loaded a new TLS certificate");
                }
                Err(error) => tracing::warn!("keeping the old TLS certificate: {error:#}"),
            }
            seen = files;
        }
    })?;
    Ok(Arc::new(config).into())
}

fn read([certificate, key]: &[PathBuf; 2]) -> Result<[Vec<u8>; 2]> {
    let read =
        |path: &Path, flag: &str| std::fs::read(path).with_context(|| format!("cannot read {flag} {path:?}"));
    Ok([read(certificate, "--tls-cert")?, read(key, "--tls-key")?])
}

fn parse(
    [certificate_path, key_path]: &[PathBuf; 2],
    [certificate, key]: &[Vec<u8>; 2],
) -> Result<CertifiedKey> {
    let chain =
        CertificateDer::pem_slice_iter(certificate).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!chain.is_empty(), "--tls-cert {certificate_path:?} holds no PEM certificate");
    let key = PrivateKeyDer::from_pem_slice(key)
        .ok()
        .with_context(|| format!("--tls-key {key_path:?} holds no PEM private key"))?;
    CertifiedKey::from_der(chain, key, &tls_provider())
        .with_context(|| format!("--tls-key {key_path:?} is not the key of --tls-cert {certificate_path:?}"))
}
