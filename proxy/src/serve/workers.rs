//! The threads that serve the data port: one for each CPU, pinned to its node.
//!
//! Each has a runtime of its own, and a connection stays on one. So a request wakes no other thread.

use std::io;
use std::sync::Arc;

use awning_numa::{Node, Topology};
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::{Builder, Handle};

use super::connection::Stream;

/// For reads of a directory origin and long parses. They inherit their worker's pinning.
const BLOCKING_THREADS: usize = 64;

struct Worker {
    /// All CPUs of its node, even those that this process may not use: a client can be on any.
    cpus: Vec<usize>,
    runtime: Handle,
    /// Each open connection holds a clone.
    load: Arc<()>,
}

pub(super) struct Workers(Vec<Worker>);

impl Workers {
    pub(super) fn start() -> io::Result<Self> {
        let (nodes, machine) = (awning_numa::usable_nodes(), Topology::read("/".as_ref()));
        // Fewer than the CPUs where a cgroup has a quota.
        let allowed = std::thread::available_parallelism().map_or(1, usize::from);
        let total: usize = nodes.iter().map(|node| node.cpus.len()).sum();
        let count = |node: &Node| (node.cpus.len() * allowed.min(total)).div_ceil(total);
        let start = |(number, node): (usize, &Node)| {
            let runtime =
                Builder::new_current_thread().enable_all().max_blocking_threads(BLOCKING_THREADS).build()?;
            let cpus = machine
                .nodes
                .iter()
                .find(|it| Some(it.id) == node.id)
                .map_or(&node.cpus, |it| &it.cpus)
                .clone();
            let (worker, node) =
                (Worker { cpus, runtime: runtime.handle().clone(), load: Arc::new(()) }, node.clone());
            std::thread::Builder::new().name(format!("worker-{number}")).spawn(move || {
                node.pin_thread();
                // Or a hit would wait for a swap, or a trainer's decoding, to finish its turn on the CPU.
                awning_numa::take_short_turns();
                runtime.block_on(std::future::pending::<()>());
            })?;
            Ok(worker)
        };
        let places = nodes.iter().flat_map(|node| std::iter::repeat_n(node, count(node)));
        places.enumerate().map(start).collect::<io::Result<_>>().map(Self)
    }

    /// Gives the connection to the least busy worker; for a client on this machine, one on its own node.
    pub(super) fn dispatch<F: Future<Output = ()> + Send>(
        &self,
        stream: Stream,
        serve: impl FnOnce(Stream) -> F + Send + 'static,
    ) -> Option<tokio::task::AbortHandle> {
        let cpu = client_cpu(&stream);
        let is_far = |worker: &Worker| cpu.is_some_and(|cpu| !worker.cpus.contains(&cpu));
        let worker = self.0.iter().min_by_key(|worker| (is_far(worker), Arc::strong_count(&worker.load)))?;
        // A socket must be registered with the runtime that polls it.
        let moved: Box<dyn FnOnce() -> io::Result<Stream> + Send> = match stream {
            Stream::Tcp(socket) => {
                let socket = socket.into_std();
                Box::new(|| TcpStream::from_std(socket?).map(Stream::Tcp))
            }
            Stream::Unix(socket) => {
                let socket = socket.into_std();
                Box::new(|| UnixStream::from_std(socket?).map(Stream::Unix))
            }
            secured => Box::new(|| Ok(secured)),
        };
        let load = worker.load.clone();
        let task = worker.runtime.spawn(async move {
            if let Ok(stream) = moved() {
                serve(stream).await;
            }
            drop(load);
        });
        Some(task.abort_handle())
    }
}

/// The CPU that a client on this machine connected from.
fn client_cpu(stream: &Stream) -> Option<usize> {
    match stream {
        // Loopback packets are received on the CPU that sent them.
        Stream::Tcp(socket) if stream.is_local() => {
            rustix::net::sockopt::socket_incoming_cpu(socket).ok().map(|cpu| cpu as usize)
        }
        Stream::Unix(socket) => {
            let stat =
                std::fs::read_to_string(format!("/proc/{}/stat", socket.peer_cred().ok()?.pid()?)).ok()?;
            stat.rsplit_once(')')?.1.split_whitespace().nth(36)?.parse().ok()
        }
        _ => None,
    }
}
