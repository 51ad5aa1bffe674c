//! What libpq's options mean: which servers to try, as whom, and with which timeouts.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stipule_support::Redactor;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation, TargetSessionAttrs};

use super::options::{Environment, Options};
use super::passwords::{self, Login};
use super::tls::Tls;

const DEFAULT_PORT: u16 = 5432;
/// Where the packages of Linux distributions, and PostgreSQL's own builds, put their sockets.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A server that has not acknowledged anything for this long is given up.
const MAX_SILENCE: Duration = Duration::from_secs(15);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

/// A parsed connection string.
pub(crate) struct Address {
    pub(super) servers: Vec<Server>,
    pub(super) tls: Tls,
    pub(super) handshake_timeout: Duration,
    /// Whether a standby was asked for, to look at its runs.
    pub(crate) wants_read_only: bool,
    /// The servers and the database's name, for messages. It has no password.
    pub(crate) location: String,
    /// All that the servers have in common.
    config: Config,
    password_file: Option<PathBuf>,
}

/// One of the servers that a connection string lists.
pub(super) struct Server {
    /// A name, an IP address, or the folder of a Unix socket.
    pub(super) host: String,
    /// The address to use instead of looking the name up.
    pub(super) ip: Option<IpAddr>,
    pub(super) port: u16,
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
    /// Parses a connection string. An error repeats no credential.
    pub(crate) fn parse(text: &str, environment: Environment<'_>) -> Result<Self, String> {
        let redactor = Redactor::default();
        redactor.add(text);
        Options::gather(text, environment)
            .and_then(|options| Self::read(&options))
            .map_err(|cause| redactor.redact(&cause))
    }

    fn read(options: &Options) -> Result<Self, String> {
        refuse_unsupported_protections(options)?;

        let mut servers = servers(options)?;
        let tls = Tls::read(options, servers.iter().all(Server::is_local))?;

        let mut config = Config::new();
        set_login(&mut config, options)?;
        set_timeouts(&mut config, options)?;
        set_negotiation(&mut config, options, &tls)?;

        let session = session_kind(options)?;
        // The connector itself finds out whether a session is writable.
        if session == TargetSessionAttrs::ReadOnly {
            config.target_session_attrs(session);
        }

        let names: Vec<_> = servers.iter().map(Server::to_string).collect();
        let database = config.get_dbname().unwrap_or_default();
        let location = format!("{}/{database}", names.join(","));

        let orders = [("disable", false), ("random", true)];
        let is_balanced = options.choice("load_balance_hosts", &orders)?;
        if is_balanced == Some(true) {
            fastrand::shuffle(&mut servers);
        }

        Ok(Self {
            servers,
            tls,
            handshake_timeout: seconds(options, "connect_timeout")?.unwrap_or(HANDSHAKE_TIMEOUT),
            wants_read_only: session == TargetSessionAttrs::ReadOnly,
            location,
            config,
            password_file: options.file("passfile", ".pgpass"),
        })
    }

    /// Returns the settings for one server. The password file is read for each connection, so that
    /// a password can be changed under a running process.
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
        let login_at = |host| Login {
            host,
            port: &port,
            database,
            user,
        };

        // libpq calls its default socket `localhost`, and which folder that is depends on how it
        // was built.
        if SOCKET_FOLDERS.contains(&server.host.as_str())
            && let Some(password) = passwords::look_up(file, login_at("localhost"))
        {
            return Some(password);
        }
        passwords::look_up(file, login_at(&server.host))
    }

    /// Returns the password file, if it would be used but for its permissions.
    pub(crate) fn ignored_password_file(&self) -> Option<&Path> {
        let file = self.password_file.as_deref()?;
        if self.config.get_password().is_some() || !file.exists() || passwords::is_private(file) {
            return None;
        }
        Some(file)
    }
}

/// An option that asks for a protection is never ignored.
fn refuse_unsupported_protections(options: &Options) -> Result<(), String> {
    let gss_modes = [("disable", false), ("prefer", false), ("require", true)];
    let requires_gss = options.choice("gssencmode", &gss_modes)?;
    if requires_gss == Some(true) {
        let message = "stipule does not support GSSAPI encryption (`gssencmode=require`); use \
                       `sslmode=verify-full`";
        return Err(message.to_owned());
    }

    if options.get("requirepeer").is_some() {
        let message = "stipule cannot check `requirepeer`; \
            keep the socket in a folder that only the server can write to";
        return Err(message.to_owned());
    }

    if let Some(methods) = options.get("require_auth") {
        // Channel binding is a part of SCRAM, so requiring it rules out every other method.
        let is_enforced = options.get("channel_binding") == Some("require")
            && methods.split(',').any(|method| method == "scram-sha-256");
        if !is_enforced {
            let message = "stipule can enforce `require_auth` only as `scram-sha-256`, \
                with `channel_binding=require`";
            return Err(message.to_owned());
        }
    }

    if let Some(replication) = options.get("replication")
        && !matches!(replication, "0" | "false" | "no" | "off")
    {
        return Err("a `replication` connection cannot be used as a store".to_owned());
    }

    if let Some(version) = options.get("min_protocol_version")
        && version != "3.0"
    {
        return Err(
            "its `min_protocol_version` is above 3.0, the version that stipule supports".to_owned(),
        );
    }
    Ok(())
}

/// Pairs up the lists in `host`, `hostaddr` and `port`. One port serves all hosts.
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
        let port = parse_port(ports.get(index).or(ports.first()).copied())?;
        let ip = parse_ip(ips.get(index).copied())?;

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

fn parse_port(text: Option<&str>) -> Result<u16, &'static str> {
    match text {
        None | Some("") => Ok(DEFAULT_PORT),
        Some(port) => {
            let parsed = port.trim().parse();
            parsed.map_err(|_| "its port is not a number up to 65535")
        }
    }
}

fn parse_ip(text: Option<&str>) -> Result<Option<IpAddr>, &'static str> {
    match text {
        None | Some("") => Ok(None),
        Some(ip) => match ip.parse() {
            Ok(ip) => Ok(Some(ip)),
            Err(_) => Err("its `hostaddr` is not an IP address"),
        },
    }
}

/// Without a host, libpq uses the server's socket. A server in a container has none here, so
/// `localhost` comes next.
fn default_hosts(port: u16) -> Vec<String> {
    let socket = format!(".s.PGSQL.{port}");
    for folder in SOCKET_FOLDERS {
        if Path::new(folder).join(&socket).exists() {
            return vec![folder.to_owned(), "localhost".to_owned()];
        }
    }
    vec!["localhost".to_owned()]
}

fn set_negotiation(config: &mut Config, options: &Options, tls: &Tls) -> Result<(), String> {
    let negotiations = [
        ("postgres", SslNegotiation::Postgres),
        ("direct", SslNegotiation::Direct),
    ];
    if options.choice("sslnegotiation", &negotiations)? != Some(SslNegotiation::Direct) {
        return Ok(());
    }
    if tls.attempts() != [SslMode::Require] {
        return Err("its `sslnegotiation=direct` needs `sslmode=require` or stronger".to_owned());
    }
    config.ssl_negotiation(SslNegotiation::Direct);
    Ok(())
}

fn set_login(config: &mut Config, options: &Options) -> Result<(), String> {
    let user = match options.get("user") {
        Some(user) => user.to_owned(),
        None => whoami::username().map_err(
            |_| "it has no `user`, and the name of the operating system's current user is unknown",
        )?,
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
    let max_silence = match positive(options, "tcp_user_timeout")? {
        Some(millis) => Duration::from_millis(millis.into()),
        None => MAX_SILENCE,
    };
    config.tcp_user_timeout(max_silence);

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

/// Returns an option's number. Zero or less asks for the default.
fn positive(options: &Options, key: &str) -> Result<Option<u32>, String> {
    Ok(match options.number::<i32>(key)? {
        Some(number) if number > 0 => Some(number.cast_unsigned()),
        _ => None,
    })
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
    let kind = options.choice("target_session_attrs", &kinds)?;
    Ok(kind.unwrap_or(TargetSessionAttrs::ReadWrite))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Address, String> {
        Address::parse(text, &|_| None)
    }

    #[test]
    fn only_a_local_server_is_unencrypted_by_default() {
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
            let attempts = parse(text).unwrap().tls.attempts();
            assert_eq!(attempts == [SslMode::Require], is_encrypted, "{text}");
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
    fn an_unsupported_protection_is_refused_by_name() {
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
            let text = format!("host=db.example user=me {option}");
            let (name, _) = option.split_once('=').unwrap();

            let error = parse(&text).err().unwrap();

            assert!(error.contains(name), "{error}");
        }
    }
}
