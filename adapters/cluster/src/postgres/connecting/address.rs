//! What libpq's options mean: which servers to try, as whom, and with which timeouts.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stipule_redaction::Redactor;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation, TargetSessionAttrs};

use super::options::{Environment, Options};
use super::passwords;
use super::tls::Tls;

const DEFAULT_PORT: u16 = 5432;
/// Where the packages of Linux distributions, and PostgreSQL's own builds, put their sockets.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// After this, a server that has gone without a word is given up.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Address {
    pub(super) servers: Vec<Server>,
    pub(super) tls: Tls,
    pub(super) handshake_timeout: Duration,
    /// Whether a standby was asked for, to look at its runs.
    pub wants_read_only: bool,
    /// For messages. It has no password.
    pub place: String,
    /// All that the servers have in common.
    config: Config,
    password_file: Option<PathBuf>,
}

pub(super) struct Server {
    /// A name, an IP address, or the folder of a Unix socket.
    pub host: String,
    /// The address to use instead of looking the name up.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl Server {
    pub(super) fn is_socket(&self) -> bool {
        self.ip.is_none() && self.host.starts_with(['/', '@'])
    }

    fn is_local(&self) -> bool {
        match self.ip.or_else(|| self.host.parse().ok()) {
            Some(ip) => ip.is_loopback(),
            None => self.is_socket() || self.host == "localhost",
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

impl Address {
    /// An error repeats no credential.
    pub(crate) fn parse(text: &str, environment: Environment<'_>) -> Result<Self, String> {
        let redactor = Redactor::default();
        redactor.add(text);
        Options::gather(text, environment)
            .and_then(|options| Self::read(&options))
            .map_err(|why| redactor.redact(&why))
    }

    fn read(options: &Options) -> Result<Self, String> {
        refuse_unkept_promises(options)?;

        let mut servers = servers(options)?;
        let tls = Tls::read(options, servers.iter().all(Server::is_local))?;

        let mut config = Config::new();
        set_login(&mut config, options)?;
        set_timeouts(&mut config, options)?;

        let negotiations = [
            ("postgres", SslNegotiation::Postgres),
            ("direct", SslNegotiation::Direct),
        ];
        if options.choice("sslnegotiation", &negotiations)? == Some(SslNegotiation::Direct) {
            if tls.attempts() != [SslMode::Require] {
                return Err(
                    "its `sslnegotiation=direct` needs `sslmode=require` or stronger".to_owned(),
                );
            }
            config.ssl_negotiation(SslNegotiation::Direct);
        }

        let session = session_kind(options)?;
        // The connector itself finds out whether a session is writable.
        if session == TargetSessionAttrs::ReadOnly {
            config.target_session_attrs(session);
        }

        let names: Vec<_> = servers.iter().map(Server::to_string).collect();
        let place = format!(
            "{}/{}",
            names.join(","),
            config.get_dbname().unwrap_or_default()
        );
        if options.choice(
            "load_balance_hosts",
            &[("disable", false), ("random", true)],
        )? == Some(true)
        {
            fastrand::shuffle(&mut servers);
        }

        Ok(Self {
            servers,
            tls,
            handshake_timeout: seconds(options, "connect_timeout")?.unwrap_or(HANDSHAKE_TIMEOUT),
            wants_read_only: session == TargetSessionAttrs::ReadOnly,
            place,
            config,
            password_file: options.file("passfile", ".pgpass"),
        })
    }

    /// The password file is read for each connection, so that a password can be changed under a
    /// running process.
    pub(super) fn config_for(&self, server: &Server) -> Config {
        let mut config = self.config.clone();
        config.port(server.port);
        match server.host.strip_prefix('@') {
            // This is a socket in Linux's abstract namespace.
            #[cfg(unix)]
            Some(name) => config.host_path(format!("\0{name}")),
            _ => config.host(&server.host),
        };

        if let Some(password) = self.stored_password(server) {
            config.password(password);
        }
        config
    }

    fn stored_password(&self, server: &Server) -> Option<String> {
        if self.config.get_password().is_some() {
            return None;
        }
        let file = self.password_file.as_ref()?;
        let port = server.port.to_string();
        let database = self.config.get_dbname()?;
        let user = self.config.get_user()?;

        // libpq calls its default socket `localhost`, and which folder that is depends on how it
        // was built.
        if SOCKET_FOLDERS.contains(&server.host.as_str())
            && let Some(password) = passwords::look_up(file, ["localhost", &port, database, user])
        {
            return Some(password);
        }
        passwords::look_up(file, [&server.host, &port, database, user])
    }

    /// Returns the password file, if it would be used but for its permissions.
    pub(crate) fn ignored_password_file(&self) -> Option<&Path> {
        let file = self.password_file.as_deref()?;
        let is_ignored =
            self.config.get_password().is_none() && file.exists() && !passwords::is_private(file);
        is_ignored.then_some(file)
    }
}

/// An option that asks for a protection is never ignored.
fn refuse_unkept_promises(options: &Options) -> Result<(), String> {
    if options.choice(
        "gssencmode",
        &[("disable", false), ("prefer", false), ("require", true)],
    )? == Some(true)
    {
        return Err(
            "stipule has no GSSAPI encryption for `gssencmode=require`; use `sslmode=verify-full`"
                .to_owned(),
        );
    }
    if options.get("requirepeer").is_some() {
        return Err(
            "stipule cannot check `requirepeer`; keep the socket in a folder that only the server can write to"
                .to_owned(),
        );
    }
    if let Some(methods) = options.get("require_auth") {
        // Channel binding is a part of SCRAM, so requiring it rules out every other method.
        let is_kept = options.get("channel_binding") == Some("require")
            && methods.split(',').any(|method| method == "scram-sha-256");
        if !is_kept {
            return Err(
                "stipule can enforce `require_auth` only as `scram-sha-256`, with `channel_binding=require`".to_owned()
            );
        }
    }
    if options
        .get("replication")
        .is_some_and(|value| !["0", "false", "no", "off"].contains(&value))
    {
        return Err("a `replication` connection cannot be used as a store".to_owned());
    }
    if options
        .get("min_protocol_version")
        .is_some_and(|version| version != "3.0")
    {
        return Err("its `min_protocol_version` is above 3.0, which stipule speaks".to_owned());
    }
    Ok(())
}

fn servers(options: &Options) -> Result<Vec<Server>, String> {
    let hosts = options.list("host");
    let ips = options.list("hostaddr");
    let ports = options.list("port");

    let count = hosts.len().max(ips.len()).max(1);
    if !hosts.is_empty() && !ips.is_empty() && hosts.len() != ips.len() {
        return Err(format!(
            "it has {} hosts, but {} in `hostaddr`",
            hosts.len(),
            ips.len()
        ));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(format!("it has {count} hosts, but {} ports", ports.len()));
    }

    let mut servers = Vec::new();
    for index in 0..count {
        let port = match ports.get(index).or(ports.first()) {
            None | Some(&"") => DEFAULT_PORT,
            Some(port) => port
                .trim()
                .parse()
                .map_err(|_| "its port is not a number up to 65535")?,
        };
        let ip: Option<IpAddr> = match ips.get(index) {
            None | Some(&"") => None,
            Some(ip) => Some(
                ip.parse()
                    .map_err(|_| "its `hostaddr` is not an IP address")?,
            ),
        };

        let names = match (hosts.get(index), ip) {
            (None | Some(&""), Some(ip)) => vec![ip.to_string()],
            (None | Some(&""), None) => default_hosts(port),
            (Some(host), _) => vec![(*host).to_owned()],
        };
        for host in names {
            servers.push(Server { host, ip, port });
        }
    }
    Ok(servers)
}

/// Without a host, libpq uses the server's socket. A server in a container has none here, so
/// `localhost` comes next.
fn default_hosts(port: u16) -> Vec<String> {
    let has_socket = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
    let socket = SOCKET_FOLDERS.into_iter().find(has_socket);
    socket
        .into_iter()
        .chain(["localhost"])
        .map(str::to_owned)
        .collect()
}

fn set_login(config: &mut Config, options: &Options) -> Result<(), String> {
    let user = match options.get("user") {
        Some(user) => user.to_owned(),
        None => whoami::username()
            .map_err(|_| "it names no user, and the system has no name for this one")?,
    };
    config.dbname(options.get("dbname").unwrap_or(&user));
    config.user(user);

    if let Some(password) = options.get("password") {
        config.password(password);
    }
    if let Some(settings) = options.get("options") {
        config.options(settings);
    }
    let application = options
        .get("application_name")
        .or(options.get("fallback_application_name"));
    config.application_name(application.unwrap_or("stipule"));

    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) = options.choice("channel_binding", &bindings)? {
        config.channel_binding(binding);
    }
    Ok(())
}

fn set_timeouts(config: &mut Config, options: &Options) -> Result<(), String> {
    config.connect_timeout(seconds(options, "connect_timeout")?.unwrap_or(CONNECT_TIMEOUT));
    config.tcp_user_timeout(
        positive(options, "tcp_user_timeout")?
            .map_or(LONGEST_SILENCE, |it| Duration::from_millis(it.into())),
    );

    config.keepalives(options.number::<i32>("keepalives")? != Some(0));
    config.keepalives_idle(seconds(options, "keepalives_idle")?.unwrap_or(KEEPALIVE_INTERVAL));
    config.keepalives_interval(
        seconds(options, "keepalives_interval")?.unwrap_or(KEEPALIVE_INTERVAL),
    );
    if let Some(count) = positive(options, "keepalives_count")? {
        config.keepalives_retries(count);
    }
    Ok(())
}

/// Zero or less asks for the default.
fn positive(options: &Options, key: &str) -> Result<Option<u32>, String> {
    Ok(options
        .number::<i32>(key)?
        .filter(|number| *number > 0)
        .map(i32::cast_unsigned))
}

fn seconds(options: &Options, key: &str) -> Result<Option<Duration>, String> {
    Ok(positive(options, key)?.map(|seconds| Duration::from_secs(seconds.into())))
}

/// Runs need a server that takes writes, so that is the choice wherever the option leaves one.
fn session_kind(options: &Options) -> Result<TargetSessionAttrs, String> {
    let kinds = [
        ("any", TargetSessionAttrs::ReadWrite),
        ("read-write", TargetSessionAttrs::ReadWrite),
        ("primary", TargetSessionAttrs::ReadWrite),
        ("prefer-standby", TargetSessionAttrs::ReadWrite),
        ("read-only", TargetSessionAttrs::ReadOnly),
        ("standby", TargetSessionAttrs::ReadOnly),
    ];
    Ok(options
        .choice("target_session_attrs", &kinds)?
        .unwrap_or(TargetSessionAttrs::ReadWrite))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Address, String> {
        Address::parse(text, &|_| None)
    }

    #[test]
    fn only_a_local_server_is_spoken_to_in_the_clear_by_default() {
        for (text, is_encrypted) in [
            ("postgres://me:a%3Fb@localhost/db", false),
            ("postgres://me:a?b@127.0.0.1/db", false),
            ("postgresql://me@/db?host=/run/postgresql", false),
            ("postgres://me@db.example/db", true),
            ("postgres://me@localhost,db.example/db", true),
            ("host=localhost hostaddr=192.0.2.1 user=me", true),
            (
                "postgres://me@db.example/db?sslmode=disable&connect_timeout=3",
                false,
            ),
            ("host=localhost sslmode=verify-full user=me", true),
            ("host=localhost requiressl=1 user=me", true),
        ] {
            assert_eq!(
                parse(text).unwrap().tls.attempts() == [SslMode::Require],
                is_encrypted,
                "{text}"
            );
        }
    }

    #[test]
    fn no_error_quotes_a_password() {
        for text in [
            "me:hunter2@db.example",
            "mysql://me:hunter2@db.example/db?a=b",
            "postgres://me:hunter2",
            "postgres://me:1/hunter2@db.example/db",
            "postgres://me:a@hunter2@db.example/db",
            "postgres://db.example/db?password=a&hunter2=b",
            "host=db.example password=a hunter2=b",
            "host=db.example password='hunter2",
        ] {
            assert!(!parse(text).err().unwrap().contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn a_protection_that_is_not_there_is_refused_by_name() {
        for option in [
            "gssencmode=require",
            "requirepeer=postgres",
            "require_auth=scram-sha-256",
            "sslcertmode=require",
            "sslcrl=root.crl",
            "sslcrldir=lists",
            "sslnegotiation=direct sslmode=prefer",
            "ssl_max_protocol_version=TLSv1.1",
        ] {
            let error = parse(&format!("host=db.example user=me {option}"))
                .err()
                .unwrap();
            assert!(error.contains(option.split('=').next().unwrap()), "{error}");
        }
    }
}
