//! libpq's options, gathered from the connection string, the service file and the `PG…` variables,
//! in that order.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::syntax;

/// Looks up an environment variable.
pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Every option of libpq 18, with the variable that gives its default.
const KNOWN: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("requiressl", Some("PGREQUIRESSL")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
    // The rest have no effect. They tune what stipule does not use, and none of them promises any
    // protection.
    ("client_encoding", None),
    ("gssdelegation", None),
    ("gsslib", None),
    ("krbsrvname", None),
    ("max_protocol_version", None),
    ("oauth_client_id", None),
    ("oauth_client_secret", None),
    ("oauth_issuer", None),
    ("oauth_scope", None),
    ("scram_client_key", None),
    ("scram_server_key", None),
    ("sslcompression", None),
    ("sslkeylogfile", None),
    ("sslpassword", None),
];

pub(super) fn is_known(key: &str) -> bool {
    KNOWN.iter().any(|(name, _)| *name == key)
}

pub(super) struct Options {
    values: HashMap<String, String>,
    home: Option<PathBuf>,
}

impl Options {
    pub(super) fn gather(text: &str, environment: Environment<'_>) -> Result<Self, String> {
        let mut options = Self {
            values: HashMap::new(),
            home: environment("HOME").map(PathBuf::from),
        };

        let mut follows_password = false;
        for (key, value) in syntax::parse(text)? {
            if !is_known(&key) {
                // What follows a password may be the rest of it.
                if follows_password || key.contains(['@', '/', ':']) {
                    return Err(
                        "it has an option that libpq does not know, or a password that needs escaping".to_owned()
                    );
                }
                return Err(format!("libpq has no option `{key}`"));
            }
            follows_password = key.ends_with("password") && text.contains(&format!("{key}="));
            options.values.insert(key, value);
        }

        if let Some(service) = options
            .get("service")
            .map(str::to_owned)
            .or_else(|| environment("PGSERVICE"))
        {
            for (key, value) in options.service(&service, environment)? {
                options.values.entry(key).or_insert(value);
            }
        }

        for (key, variable) in KNOWN {
            if let Some(value) = variable.and_then(environment) {
                options.values.entry((*key).to_owned()).or_insert(value);
            }
        }
        Ok(options)
    }

    /// An empty value asks for the default.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.values
            .get(key)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub(super) fn list(&self, key: &str) -> Vec<&str> {
        self.get(key)
            .map(|list| list.split(',').collect())
            .unwrap_or_default()
    }

    pub(super) fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>, String> {
        let Some(value) = self.get(key) else {
            return Ok(None);
        };
        value
            .trim()
            .parse()
            .map(Some)
            .map_err(|_| format!("its `{key}` is not a whole number"))
    }

    /// Returns what an option's value stands for.
    pub(super) fn choice<T: Copy>(
        &self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, String> {
        let Some(value) = self.get(key) else {
            return Ok(None);
        };
        if let Some((_, chosen)) = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(value))
        {
            return Ok(Some(*chosen));
        }
        let names: Vec<_> = choices
            .iter()
            .map(|(name, _)| format!("`{name}`"))
            .collect();
        Err(format!("its `{key}` is none of {}", names.join(", ")))
    }

    /// Returns the file that an option names, or else libpq's default in the home folder if that
    /// exists.
    pub(super) fn file(&self, key: &str, default: &str) -> Option<PathBuf> {
        match self.get(key) {
            Some(path) => Some(path.into()),
            None => self.in_home(default).filter(|path| path.exists()),
        }
    }

    fn in_home(&self, path: &str) -> Option<PathBuf> {
        self.home.as_ref().map(|home| home.join(path))
    }

    fn service(
        &self,
        name: &str,
        environment: Environment<'_>,
    ) -> Result<Vec<(String, String)>, String> {
        let own = environment("PGSERVICEFILE")
            .map(PathBuf::from)
            .or_else(|| self.in_home(".pg_service.conf"));
        let shared =
            environment("PGSYSCONFDIR").map(|folder| Path::new(&folder).join("pg_service.conf"));

        for file in [own, shared]
            .into_iter()
            .flatten()
            .filter(|file| file.exists())
        {
            if let Some(pairs) = read_service(&file, name)? {
                return Ok(pairs);
            }
        }
        Err(format!(
            "the service `{name}` is in neither `PGSERVICEFILE` nor `~/.pg_service.conf`"
        ))
    }
}

fn read_service(file: &Path, name: &str) -> Result<Option<Vec<(String, String)>>, String> {
    let text =
        std::fs::read_to_string(file).map_err(|error| format!("`{}`: {error}", file.display()))?;
    let heading = format!("[{name}]");
    let mut lines = text.lines().map(str::trim).zip(1..);
    if !lines.any(|(line, _)| line.starts_with(&heading)) {
        return Ok(None);
    }

    let mut pairs = Vec::new();
    for (line, number) in lines.take_while(|(line, _)| !line.starts_with('[')) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        match line.split_once('=') {
            Some((key, value)) if is_known(key) => pairs.push((key.to_owned(), value.to_owned())),
            _ => {
                return Err(format!(
                    "line {number} of `{}` is not an option of libpq",
                    file.display()
                ));
            }
        }
    }
    Ok(Some(pairs))
}
