//! The listening sockets.

use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::net::{TcpListener, TcpSocket, UnixListener};

use super::connection::Stream;

const BACKLOG: u32 = 4096;

pub(super) enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
    None,
}

impl Listener {
    /// Also gives the address, whose port the kernel may have chosen.
    pub(super) fn tcp(address: SocketAddr, flag: &str) -> Result<(Self, SocketAddr)> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            if address.ip().is_loopback() {
                // Nothing is congested on loopback, and pacing there, as BBR does it, doubles the cost of a large reply.
                let _ = rustix::net::sockopt::set_tcp_congestion(&socket, "reno");
            }
            socket.bind(address)?;
            let address = socket.local_addr()?;
            io::Result::Ok((Self::Tcp(socket.listen(BACKLOG)?), address))
        };
        bind().map_err(|error| anyhow!("cannot listen on {address}: {error}; give {flag} another address"))
    }

    /// Takes over a socket that a killed proxy left, but no other file.
    pub(super) fn unix(path: Option<&Path>, flag: &str) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::None) };
        let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
        if is_socket
            && std::os::unix::net::UnixStream::connect(path)
                .is_err_and(|it| it.kind() == io::ErrorKind::ConnectionRefused)
        {
            let _ = std::fs::remove_file(path);
        }
        let listener = UnixListener::bind(path)
            .map_err(|error| anyhow!("cannot listen on {path:?}: {error}; give {flag} another path"))?;
        Ok(Self::Unix(listener, path.to_owned()))
    }

    /// The same, for this process's user alone.
    pub(super) fn private(path: Option<&Path>, flag: &str) -> Result<Self> {
        // The mask is the process's, so this must run before any other thread makes files.
        let mask = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o177));
        let listener = Self::unix(path, flag);
        rustix::process::umask(mask);
        listener
    }

    pub(super) async fn accept(&self) -> Stream {
        loop {
            let accepted = match self {
                Self::Tcp(listener) => listener.accept().await.map(|(socket, _)| Stream::Tcp(socket)),
                Self::Unix(listener, _) => listener.accept().await.map(|(socket, _)| Stream::Unix(socket)),
                Self::None => std::future::pending().await,
            };
            match accepted {
                Ok(stream) => return stream,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let _ = std::fs::remove_file(path);
        }
    }
}
