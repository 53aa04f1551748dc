//! Opens connections: no more than a limit, spread over the host's addresses, and through `HTTPS_PROXY`.

use std::error::Error;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::dns::{GaiAddrs, GaiResolver};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower::util::MapResponse;
use tower::{Service, ServiceExt};

/// A connection that has just ended its request is back in the pool well within this time.
const PLACE_WAIT: Duration = Duration::from_millis(500);

type Resolver = MapResponse<GaiResolver, fn(GaiAddrs) -> std::vec::IntoIter<SocketAddr>>;

#[derive(Debug, thiserror::Error)]
#[error("every connection that --origin-connections allows is open")]
pub(super) struct NoPlace;

#[derive(Clone)]
pub struct Connector {
    tcp: HttpConnector<Resolver>,
    proxies: Arc<Matcher>,
    places: Arc<Semaphore>,
}

/// A connection goes to the first address that answers, so each tries them in an order of its own. The
/// family that the system prefers stays in front.
fn shuffled(found: impl Iterator<Item = SocketAddr>) -> std::vec::IntoIter<SocketAddr> {
    let mut addresses: Vec<_> = found.collect();
    let prefers_v6 = addresses.first().is_some_and(SocketAddr::is_ipv6);
    fastrand::shuffle(&mut addresses);
    addresses.sort_by_key(|address| address.is_ipv6() != prefers_v6);
    addresses.into_iter()
}

impl Connector {
    pub(super) fn new(timeout: Duration, most: usize, proxies: Matcher) -> Self {
        let mut tcp =
            HttpConnector::new_with_resolver(GaiResolver::new().map_response(shuffled as fn(_) -> _));
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(timeout));
        Self { tcp, proxies: Arc::new(proxies), places: Arc::new(Semaphore::new(most)) }
    }

    async fn connect(self, target: Uri) -> Result<Socket, Box<dyn Error + Send + Sync>> {
        let place =
            tokio::time::timeout(PLACE_WAIT, self.places.acquire_owned()).await.map_err(|_| NoPlace)??;
        let Some(proxy) = self.proxies.intercept(&target).filter(|_| target.scheme_str() == Some("https"))
        else {
            return Ok(Socket { stream: self.tcp.oneshot(target).await?, _place: place });
        };
        if proxy.uri().scheme_str() != Some("http") {
            return Err("HTTPS_PROXY must be an http:// URL".into());
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), self.tcp);
        if let Some(login) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        let stream = tunnel
            .oneshot(target)
            .await
            .map_err(|error| format!("the proxy in HTTPS_PROXY failed: {error}"))?;
        Ok(Socket { stream, _place: place })
    }
}

impl Service<Uri> for Connector {
    type Response = Socket;
    type Error = Box<dyn Error + Send + Sync>;
    type Future = BoxFuture<'static, Result<Socket, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        Box::pin(self.clone().connect(target))
    }
}

/// It holds its place under the limit for as long as it is open, in use or idle.
pub struct Socket {
    stream: TokioIo<TcpStream>,
    _place: OwnedSemaphorePermit,
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, out)
    }
}

impl Write for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[test]
fn each_address_of_the_preferred_family_gets_its_turn_in_front() {
    let found =
        ["127.0.0.1:1", "[::1]:1", "127.0.0.2:1", "127.0.0.3:1"].map(|it| it.parse::<SocketAddr>().unwrap());
    fastrand::seed(0);
    let firsts: std::collections::HashSet<_> =
        (0..50).filter_map(|_| shuffled(found.into_iter()).next()).collect();
    assert_eq!(firsts, [found[0], found[2], found[3]].into());
}
