//! A pooled HTTP client that trusts the system's roots and one more file.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use awning_core::Error;
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::Semaphore;

use super::connect::Connector;
use crate::{Config, OpenError};

pub type HttpClient = Client<HttpsConnector<Connector>, UnsyncBoxBody<Bytes, Error>>;

/// S3 closes a connection that has been idle for about 20 seconds.
const IDLE: Duration = Duration::from_secs(15);
/// Each connection keeps a buffer this large, and a slow reader may hold one open.
const BUFFER: usize = 128 << 10;

/// The ciphers of every TLS connection, to the origin and from clients.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds in seconds with only a C compiler"
)]
pub fn tls_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn tls_client(ca_file: Option<&Path>) -> Result<ClientConfig, OpenError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(file) = ca_file {
        let unusable =
            |why: &dyn std::fmt::Display| OpenError(format!("cannot use the CA file {file:?}: {why}"));
        let certificates =
            CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        if roots.add_parsable_certificates(certificates.map_err(|error| unusable(&error))?).0 == 0 {
            return Err(unusable(&"it holds no PEM certificate"));
        }
    }
    let tls = ClientConfig::builder_with_provider(tls_provider());
    let tls = tls.with_safe_default_protocol_versions().map_err(|error| OpenError(error.to_string()))?;
    Ok(tls.with_root_certificates(roots).with_no_client_auth())
}

/// For Awning's own ports, which it reaches directly.
pub fn http_client(ca_file: Option<&Path>, connect_timeout: Duration) -> Result<HttpClient, OpenError> {
    let connector = Connector::new(connect_timeout, Semaphore::MAX_PERMITS, Matcher::builder().build());
    Ok(pooled(&secured(connector, ca_file)?))
}

pub(super) fn connector(config: &Config) -> Result<HttpsConnector<Connector>, OpenError> {
    secured(
        Connector::new(config.timeout, config.connections, Matcher::from_env()),
        config.ca_file.as_deref(),
    )
}

fn secured(connector: Connector, ca_file: Option<&Path>) -> Result<HttpsConnector<Connector>, OpenError> {
    let tls = HttpsConnectorBuilder::new().with_tls_config(tls_client(ca_file)?);
    Ok(tls.https_or_http().enable_http1().wrap_connector(connector))
}

/// Its idle connections close when its last clone is dropped.
pub(super) fn pooled(connector: &HttpsConnector<Connector>) -> HttpClient {
    let mut builder = Client::builder(TokioExecutor::new());
    builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE).http1_max_buf_size(BUFFER);
    builder.build(connector.clone())
}
