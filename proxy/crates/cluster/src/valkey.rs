//! A connection to Valkey, whether that is one server, the master that Sentinels name, or a Cluster.
//!
//! Every request is a script, and all keys share a prefix and so a slot. After any failure the connection is
//! made anew, which also finds a new master.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use percent_encoding::percent_decode_str;
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::sentinel::{SentinelClientBuilder, SentinelServerType};
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ErrorKind, FromRedisValue, IntoConnectionInfo, RedisError,
    RedisResult, Script, ScriptInvocation, TlsCertificates, TlsMode,
};
use tokio::sync::Mutex;

use crate::Error;

const PREFIX: &str = "{awning}:";

pub(crate) fn script(body: &str) -> Script {
    Script::new(&[include_str!("scripts/prelude.lua"), body].concat())
}

/// It names two keys, of which the first never exists. While a slot moves, both servers answer such a request
/// with TRYAGAIN, so no script ever sees half of the state.
pub(crate) fn invoke(script: &Script) -> ScriptInvocation<'_> {
    let mut call = script.key(PREFIX);
    call.key(format!("{PREFIX}settings"));
    call
}

enum Mode {
    Single,
    Sentinel { master: String },
    Cluster,
}

pub(crate) struct Target {
    mode: Mode,
    /// A URL for each address. They hold the password.
    urls: Vec<String>,
    /// For messages.
    hosts: String,
    is_tls: bool,
    certificates: Option<TlsCertificates>,
}

#[derive(Clone)]
enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Target {
    pub(crate) fn parse(url: &str, ca_file: Option<&Path>) -> Result<Self, Error> {
        let wrong = || {
            Error::Refused(
                "--cluster takes redis://[USER:PASSWORD@]HOST:PORT[/DB], redis+sentinel://HOST:PORT,…/MASTER or \
                 redis+cluster://HOST:PORT,…, and rediss in place of redis for TLS"
                    .into(),
            )
        };
        let (scheme, rest) = url.trim().split_once("://").ok_or_else(wrong)?;
        let (scheme, mode) = scheme.split_once('+').unwrap_or((scheme, ""));
        let (login, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (mode, database) = match (mode, path) {
            ("", _) if !hosts.contains(',') => (Mode::Single, path),
            ("cluster", "") => (Mode::Cluster, ""),
            ("sentinel", master) if !master.is_empty() => {
                (Mode::Sentinel { master: percent_decode_str(master).decode_utf8_lossy().into() }, "")
            }
            _ => return Err(wrong()),
        };
        let is_tls = match scheme {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err(wrong()),
        };
        let url = |host| format!("redis{}://{login}{host}/{database}", if is_tls { "s" } else { "" });
        let urls: Vec<_> = hosts.split(',').map(url).collect();
        urls.iter().try_for_each(|url| url.as_str().into_connection_info().map(drop)).map_err(|_| wrong())?;
        let roots = ca_file.filter(|_| is_tls).map(std::fs::read).transpose();
        let roots = roots.map_err(|error| Error::Refused(format!("cannot read --cluster-ca: {error}")))?;
        let certificates = roots.map(|roots| TlsCertificates { client_tls: None, root_cert: Some(roots) });
        Ok(Self { mode, urls, hosts: hosts.to_owned(), is_tls, certificates })
    }

    async fn connect(&self) -> RedisResult<Connection> {
        let client = match (&self.mode, self.certificates.clone()) {
            (Mode::Single, Some(certificates)) => {
                Client::build_with_tls(self.urls[0].as_str(), certificates)?
            }
            (Mode::Single, None) => Client::open(self.urls[0].as_str())?,
            // Sentinels may or may not share the master's password.
            (Mode::Sentinel { master }, _) => match self.find_master(master, false).await {
                Ok(client) => client,
                Err(_) => self.find_master(master, true).await?,
            },
            (Mode::Cluster, certificates) => {
                let builder = ClusterClient::builder(self.urls.clone()).retries(2);
                let client =
                    certificates.into_iter().fold(builder, |builder, it| builder.certs(it)).build()?;
                return client.get_async_connection().await.map(Connection::Cluster);
            }
        };
        let untimed = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        client.get_multiplexed_async_connection_with_config(&untimed).await.map(Connection::Single)
    }

    async fn find_master(&self, master: &str, logs_in: bool) -> RedisResult<Client> {
        let sentinels = self.urls.iter().map(|url| url.as_str().into_connection_info());
        let sentinels = sentinels.collect::<RedisResult<Vec<_>>>()?;
        let addresses = sentinels.iter().map(|it| ConnectionAddr::clone(it.addr()));
        let mut builder = SentinelClientBuilder::new(addresses, master, SentinelServerType::Master)?;
        if let Some(user) = sentinels[0].redis_settings().username() {
            builder = builder.set_client_to_redis_username(user);
            builder = if logs_in { builder.set_client_to_sentinel_username(user) } else { builder };
        }
        if let Some(password) = sentinels[0].redis_settings().password() {
            builder = builder.set_client_to_redis_password(password);
            builder = if logs_in { builder.set_client_to_sentinel_password(password) } else { builder };
        }
        if self.is_tls {
            builder = builder
                .set_client_to_redis_tls_mode(TlsMode::Secure)
                .set_client_to_sentinel_tls_mode(TlsMode::Secure);
        }
        if let Some(certificates) = &self.certificates {
            builder = builder
                .set_client_to_redis_certificates(certificates.clone())
                .set_client_to_sentinel_certificates(certificates.clone());
        }
        builder.build()?.async_get_client().await
    }

    fn explain(&self, error: &RedisError) -> Error {
        let (hosts, text) = (&self.hosts, error.to_string());
        let is_login =
            ["NOAUTH", "WRONGPASS", "NOPERM", "unauthenticated"].iter().any(|code| text.contains(code));
        if is_login || error.kind() == ErrorKind::AuthenticationFailed {
            return Error::Refused(format!(
                "Valkey at {hosts} refuses the user or the password in --cluster: {text}"
            ));
        }
        if text.contains("OOM") {
            return Error::Unavailable(format!(
                "Valkey at {hosts} is full; raise its maxmemory, or delete a job"
            ));
        }
        if text.contains("invalid peer certificate") {
            return Error::Refused(format!("cannot trust Valkey at {hosts}: {text}; see --cluster-ca"));
        }
        Error::Unavailable(format!("cannot use Valkey at {hosts}: {text}"))
    }
}

pub(crate) struct Valkey {
    target: Arc<Target>,
    patience: Duration,
    connection: Mutex<Option<Connection>>,
    connected_at: parking_lot::Mutex<Instant>,
}

impl Valkey {
    pub(crate) fn new(target: Arc<Target>, patience: Duration) -> Self {
        Self { target, patience, connection: Mutex::default(), connected_at: Instant::now().into() }
    }

    /// Whether it is sure to have been with one master for so long. A Cluster's client changes masters unasked.
    pub(crate) fn has_kept_master(&self, time: Duration) -> bool {
        !matches!(self.target.mode, Mode::Cluster) && self.connected_at.lock().elapsed() > time
    }

    pub(crate) async fn run<T: FromRedisValue + Send>(
        &self,
        call: &ScriptInvocation<'_>,
    ) -> Result<T, Error> {
        self.run_until(call, tokio::time::sleep(self.patience)).await
    }

    pub(crate) async fn run_until<T: FromRedisValue + Send>(
        &self,
        call: &ScriptInvocation<'_>,
        give_up: impl Future<Output = ()>,
    ) -> Result<T, Error> {
        let attempt = async {
            let mut slot = self.connection.lock().await;
            let connection = match &*slot {
                Some(connection) => connection.clone(),
                None => {
                    let connection = self.target.connect().await?;
                    *self.connected_at.lock() = Instant::now();
                    slot.insert(connection).clone()
                }
            };
            drop(slot);
            match connection {
                Connection::Single(mut connection) => call.invoke_async(&mut connection).await,
                Connection::Cluster(mut connection) => call.invoke_async(&mut connection).await,
            }
        };
        // Without its type, which is so deep that the compiler gives up on callers' futures.
        let attempt: BoxFuture<'_, RedisResult<T>> = Box::pin(attempt);
        let error = tokio::select! {
            biased;
            outcome = attempt => match outcome {
                Ok(answer) => return Ok(answer),
                Err(error) => self.target.explain(&error),
            },
            () = give_up => Error::Unavailable(format!("Valkey at {} does not answer", self.target.hosts)),
        };
        self.reset();
        Err(error)
    }

    pub(crate) fn reset(&self) {
        let _ = self.connection.try_lock().map(|mut slot| slot.take());
    }
}
