//! A pooled HTTP client that trusts the system's roots and one more file.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use awning_core::Error;
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::OpenError;

pub type HttpClient = Client<HttpsConnector<HttpConnector>, UnsyncBoxBody<Bytes, Error>>;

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

pub fn http_client(ca_file: Option<&Path>, connect_timeout: Duration) -> Result<HttpClient, OpenError> {
    let tls = tls_client(ca_file)?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(connect_timeout));
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
    let mut builder = Client::builder(TokioExecutor::new());
    builder
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE)
        .pool_max_idle_per_host(512)
        .http1_max_buf_size(BUFFER);
    Ok(builder.build(connector))
}
