//! What the data port needs of a connection.

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    /// The socket, if bytes go to it as they are.
    fn socket(&self) -> Option<&TcpStream>;
    /// Whether the client is on this host.
    fn is_local(&self) -> bool;
}
