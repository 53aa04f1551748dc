//! hyper with nothing behind it, which `proxy/benches/run hits` measures beside Awning's own loop.
//!
//! `plain_hyper PORT FOLDER COUNT`, where the folder holds 000000.bin, 000001.bin and so on.

use std::error::Error;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

fn find(objects: &[Bytes], path: &str) -> Option<Bytes> {
    let number: usize = path.rsplit_once('/')?.1.strip_suffix(".bin")?.parse().ok()?;
    objects.get(number).cloned()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [port, folder, count] = &arguments[..] else {
        return Err("give a port, a folder and a count".into());
    };
    let read = |number: usize| std::fs::read(format!("{folder}/{number:06}.bin")).map(Bytes::from);
    let objects: &[Bytes] = (0..count.parse()?).map(read).collect::<Result<Vec<_>, _>>()?.leak();
    let answer = service_fn(move |request: Request<Incoming>| async move {
        find(objects, request.uri().path()).map(|body| Response::new(Full::new(body))).ok_or("no such object")
    });
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port.parse()?)).await?;
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), answer));
    }
}
