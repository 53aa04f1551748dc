//! What the data port needs of a connection.

use std::io;
use std::sync::Arc;

use awning_numa::SharedMemory;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    /// The socket, if bytes go to it as they are.
    fn socket(&self) -> Option<&TcpStream>;
    /// Whether the client is on this host.
    fn is_local(&self) -> bool;
    /// The buffer that the client passed last. The error completes "the buffer ...".
    fn shared_memory(&mut self) -> io::Result<Arc<SharedMemory>>;
    /// Only a Unix socket can tell.
    fn has_hung_up(&self) -> bool;
}
