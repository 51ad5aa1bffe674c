//! stipule connects to PostgreSQL exactly where `psql` does, given the same settings.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use indoc::indoc;

use super::servers::{PASSWORD, Postgres, free_port};
use super::{STORE, stored_at};
use crate::serving;
use crate::support::{Outcome, Project, assert_lacks, run_to_end};

/// Shell functions with the commands from PostgreSQL's manual: `request NAME COMMON_NAME` and
/// `sign NAME ISSUER [OPTION]...`.
///
/// Before OpenSSL 3.2, a certificate that is signed without extensions has version 1.
const OPENSSL_FUNCTIONS: &str = indoc! {r#"
    request() {
        openssl req -new -nodes -text -newkey rsa:2048 -out $1.csr -keyout $1.key -subj "/CN=$2"
    }
    sign() {
        name=$1
        issuer=$2
        shift 2
        openssl x509 -req -in $name.csr -text -days 30 -out $name.crt \
            -CA $issuer.crt -CAkey $issuer.key -CAcreateserial "$@"
    }
"#};

/// Makes two root certificates with the same common name: `root.crt` and `impostor.crt`.
const MAKE_ROOTS: &str = indoc! {r"
    printf 'basicConstraints=critical,CA:TRUE\n' > authority.ext
    for root in root impostor; do
        request $root root.example
        openssl x509 -req -in $root.csr -text -days 30 -out $root.crt \
            -extfile authority.ext -signkey $root.key
    done
"};

/// The name and the value of an environment variable.
type Variable<'a> = (&'a str, &'a str);

/// A server, and a project in which both `psql` and stipule try to connect to it.
///
/// Connection strings and variables may have the placeholders that [`Self::fill_in`] knows.
struct Clients {
    server: Postgres,
    project: Project,
}

impl Clients {
    fn new() -> Self {
        let project = serving::project();
        project.configure(STORE);
        Self {
            server: Postgres::start(),
            project,
        }
    }

    /// Fills in `{url}`, `{login}`, `{password}`, `{port}` and `{folder}`.
    fn fill_in(&self, text: &str) -> String {
        let login = "port={port} user=tester password={password} dbname=postgres";
        text.replace("{url}", &self.server.url())
            .replace("{login}", login)
            .replace("{password}", PASSWORD)
            .replace("{port}", &self.server.port.to_string())
            .replace("{folder}", self.server.folder().to_str().unwrap())
    }

    fn psql(&self, connection: &str, variables: &[Variable<'_>]) -> Outcome {
        let mut command = self.project.program("psql");
        command.args([&self.fill_in(connection), "-wXc", "SELECT"]);
        for (name, value) in variables {
            command.env(name, self.fill_in(value));
        }
        run_to_end(&mut command, "")
    }

    /// Runs a command that reads the store, and asserts that it does not print the password.
    fn stipule(&self, connection: &str, variables: &[Variable<'_>]) -> Outcome {
        let mut command = self.project.command("runs list");
        command.env("DATABASE_URL", self.fill_in(connection));
        for (name, value) in variables {
            command.env(name, self.fill_in(value));
        }

        let outcome = run_to_end(&mut command, "");
        assert_lacks(&outcome.stderr, PASSWORD);
        outcome
    }

    #[track_caller]
    fn both_connect_with(&self, connection: &str, variables: &[Variable<'_>]) {
        let psql = self.psql(connection, variables);
        assert_eq!(psql.code, 0, "psql with `{connection}`: {}", psql.stderr);

        let stipule = self.stipule(connection, variables);
        assert_eq!(
            stipule.code, 0,
            "stipule with `{connection}`: {}",
            stipule.stderr
        );
    }

    #[track_caller]
    fn both_fail_with(&self, connection: &str, variables: &[Variable<'_>]) {
        let psql = self.psql(connection, variables);
        assert_ne!(psql.code, 0, "psql connects with `{connection}`");

        let stipule = self.stipule(connection, variables);
        assert_ne!(stipule.code, 0, "stipule connects with `{connection}`");
    }

    #[track_caller]
    fn both_connect(&self, connection: &str) {
        self.both_connect_with(connection, &[]);
    }

    #[track_caller]
    fn both_fail(&self, connection: &str) {
        self.both_fail_with(connection, &[]);
    }

    /// Runs a script in the server's folder, with [`OPENSSL_FUNCTIONS`] defined.
    fn openssl(&self, script: &str) {
        self.server.shell(&format!("{OPENSSL_FUNCTIONS}{script}"));
    }

    /// Runs a script that makes `server.crt` and `server.key`, and restarts the server with those.
    fn install_certificate(&mut self, script: &str) {
        self.openssl(script);
        self.server.shell("cp server.crt server.key data");
        self.server.restart();
    }

    /// Writes a file in the project that only its owner may read.
    fn write_private(&self, path: &str, text: &str) {
        self.project.write(path, text);
        self.chmod(path, 0o600);
    }

    fn chmod(&self, path: &str, mode: u32) {
        let path = self.project.root().join(path);
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }
}

#[test]
fn connection_strings_mean_what_they_do_to_psql() {
    let clients = Clients::new();
    let dead_port = free_port();
    let first_host_down =
        format!("postgres://tester:{PASSWORD}@127.0.0.1:{dead_port},localhost:{{port}}/postgres");

    for connection in [
        "host=localhost {login}",
        r"host = 'localhost'  {login} application_name='a \'quoted\' name'",
        "host={folder} {login} sslmode=verify-full",
        "postgresql://tester:{password}@:{port}/postgres?host={folder}",
        "postgresql:///postgres?host=localhost&port={port}&user=tester&password={password}",
        "hostaddr=127.0.0.1 {login} sslmode=require",
        "host=db.invalid hostaddr=127.0.0.1 {login} sslmode=prefer",
        &first_host_down,
        "{url}?ssl=true",
        "{url}?sslmode=allow",
        "{url}?channel_binding=require",
        "{url}?sslmode=require&ssl_max_protocol_version=TLSv1.2\
         &sslsni=0&sslcompression=0&sslpassword=unused",
        "{url}?gssencmode=disable&krbsrvname=postgres\
         &client_encoding=LATIN1&fallback_application_name=other",
        "{url}?keepalives=1&keepalives_count=3&keepalives_idle=30\
         &tcp_user_timeout=9000&connect_timeout=0",
        "{url}?target_session_attrs=primary\
         &options=-c%20statement_timeout%3D5s%20-c%20search_path%3Dother",
        "{url}?target_session_attrs=prefer-standby&sslcert=absent.crt&passfile=absent",
    ] {
        clients.both_connect(connection);
    }

    for connection in [
        "{url}?sslmode=strict",
        "{url}?colour=blue",
        "{url}?gssencmode=require",
        "{url}?target_session_attrs=standby",
        "{url}?sslmode=disable&channel_binding=require",
        "host=localhost,localhost,localhost {login} port={port},{port}",
    ] {
        clients.both_fail(connection);
    }
}

#[test]
fn variables_and_files_mean_what_they_do_to_psql() {
    let clients = Clients::new();

    // Variables give whatever the connection string leaves out.
    let login = [
        ("PGHOST", "{folder}"),
        ("PGPORT", "{port}"),
        ("PGUSER", "tester"),
        ("PGPASSWORD", "{password}"),
        ("PGDATABASE", "postgres"),
    ];
    clients.both_connect_with("postgres://", &login);
    clients.both_fail_with("dbname=absent", &login);
    clients.both_connect_with("{url}", &[("PGPASSWORD", "wrong"), ("PGUSER", "wrong")]);
    clients.both_fail_with("{url}", &[("PGSSLMODE", "verify-full")]);

    // The password file counts only while it is private.
    let without_password = "postgres://tester@localhost:{port}/postgres";
    clients.both_fail(without_password);

    let passwords = clients.fill_in(indoc! {"
        # note
        other:*:*:*:wrong
        localhost:{port}:*:tester:{password}
    "});
    clients.write_private("home/.pgpass", &passwords);
    clients.both_connect(without_password);

    clients.chmod("home/.pgpass", 0o644);
    clients.both_fail(without_password);
    clients.stipule(without_password, &[]).prints("chmod 600");

    // A service overrules the variables.
    let services = clients.fill_in(indoc! {"
        [other]
        user=wrong
        [shop]
        host=localhost
        port={port}
        user=tester
        password={password}
    "});
    clients.project.write("home/.pg_service.conf", services);
    clients.both_connect_with("service=shop dbname=postgres", &[("PGUSER", "wrong")]);
}

/// Returns a connection string that expects the server to be `host`, and trusts `ROOT.crt`.
fn trusting(root: &str, sslmode: &str, host: &str) -> String {
    let tls = format!("sslmode={sslmode} sslrootcert={{folder}}/{root}.crt");
    format!("host={host} hostaddr=127.0.0.1 {{login}} {tls}")
}

/// Installs the certificate that a script makes, and asserts that it is valid only for `db.test`
/// and only under `root`.
#[track_caller]
fn assert_valid_under(clients: &mut Clients, root: &str, script: &str) {
    clients.install_certificate(script);
    let over_tls_1_2 =
        trusting(root, "verify-ca", "other.example") + " ssl_max_protocol_version=TLSv1.2";

    clients.both_connect("{url}?sslmode=require&channel_binding=require");
    clients.both_connect(&trusting(root, "verify-full", "db.test"));
    clients.both_connect(&over_tls_1_2);

    clients.both_fail(&trusting(root, "verify-full", "other.example"));
    clients.both_fail(&trusting("impostor", "verify-ca", "db.test"));
    clients.both_fail(&trusting("impostor", "require", "db.test"));
}

#[test]
fn valid_certificates_are_trusted_as_psql_trusts_them() {
    let mut clients = Clients::new();
    clients.openssl(MAKE_ROOTS);

    let self_signed = indoc! {r"
        openssl req -new -x509 -days 30 -nodes -text -subj /CN=db.test \
            -out server.crt -keyout server.key
    "};
    assert_valid_under(&mut clients, "server", self_signed);

    let self_signed_without_extensions = indoc! {"
        request server db.test
        openssl x509 -req -in server.csr -signkey server.key -out server.crt
    "};
    assert_valid_under(&mut clients, "server", self_signed_without_extensions);

    let signed_by_root = indoc! {"
        request server db.test
        sign server root
    "};
    assert_valid_under(&mut clients, "root", signed_by_root);

    let marked_as_authority = indoc! {"
        request server db.test
        sign server root -extfile authority.ext
    "};
    assert_valid_under(&mut clients, "root", marked_as_authority);

    let signed_by_intermediate = indoc! {"
        request middle middle.example
        sign middle root -extfile authority.ext
        request server db.test
        sign server middle
        cat middle.crt >> server.crt
    "};
    assert_valid_under(&mut clients, "root", signed_by_intermediate);

    let with_wildcard_name = indoc! {"
        echo subjectAltName=DNS:*.test > names.ext
        request server other.example
        sign server root -extfile names.ext
    "};
    assert_valid_under(&mut clients, "root", with_wildcard_name);
}

#[test]
fn invalid_certificates_are_refused_as_psql_refuses_them() {
    let mut clients = Clients::new();
    clients.openssl(MAKE_ROOTS);
    let expired = indoc! {"
        request server db.test
        sign server root -days -1
    "};
    let signed_by_another_server = indoc! {"
        request middle middle.example
        sign middle root
        request server db.test
        sign server middle
        cat middle.crt >> server.crt
    "};

    for script in [expired, signed_by_another_server] {
        clients.install_certificate(script);

        clients.both_fail(&trusting("root", "verify-ca", "db.test"));
        clients.both_connect(&trusting("root", "prefer", "db.test"));
    }
}

/// This leaves `psql` out, because it knows the system's authorities only from release 16 on.
#[test]
fn sslrootcert_system_trusts_the_systems_authorities() {
    let mut clients = Clients::new();
    clients.openssl(MAKE_ROOTS);
    clients.install_certificate(indoc! {"
        echo subjectAltName=DNS:db.test > names.ext
        request server db
        sign server root -extfile names.ext
    "});
    let connection = "host=db.test hostaddr=127.0.0.1 {login} sslrootcert=system";

    clients
        .stipule(connection, &[])
        .exits(2)
        .prints("certificate");
    clients
        .stipule(connection, &[("SSL_CERT_FILE", "{folder}/root.crt")])
        .exits(0);
}

#[test]
fn a_server_that_insists_on_tls_or_a_client_certificate_gets_them() {
    let mut clients = Clients::new();
    clients.openssl(MAKE_ROOTS);
    clients.openssl(indoc! {r#"
        request client holder
        sign client root
        echo "ssl_ca_file = '$PWD/root.crt'" >> data/postgresql.conf
        echo 'hostssl all holder 127.0.0.1/32 cert' > data/pg_hba.conf
        echo 'hostnossl all plain 127.0.0.1/32 trust' >> data/pg_hba.conf
        echo 'hostssl all tester 127.0.0.1/32 scram-sha-256' >> data/pg_hba.conf
    "#});
    clients
        .server
        .sql("CREATE ROLE holder LOGIN SUPERUSER; CREATE ROLE plain LOGIN SUPERUSER");
    clients.server.restart();

    // `tester` must use TLS.
    clients.both_connect("{url}");
    clients.both_connect("{url}?sslmode=allow");
    clients.both_fail("{url}?sslmode=disable");

    // `plain` must not.
    clients.both_connect("postgres://plain@localhost:{port}/postgres?sslmode=prefer");
    clients.both_fail("postgres://plain@localhost:{port}/postgres?sslmode=require");

    // `holder` needs a certificate, which is either named or in its default place.
    let holder = "postgres://holder@localhost:{port}/postgres?sslmode=require";
    let certificate = fs::read_to_string(clients.server.folder().join("client.crt")).unwrap();
    let key = fs::read_to_string(clients.server.folder().join("client.key")).unwrap();
    clients.both_fail(holder);

    clients.write_private("client.crt", &certificate);
    clients.write_private("client.key", &key);
    clients.both_connect(&format!("{holder}&sslcert=client.crt&sslkey=client.key"));

    clients.write_private("home/.postgresql/postgresql.crt", &certificate);
    clients.write_private("home/.postgresql/postgresql.key", &key);
    clients.both_connect(holder);
}

#[test]
fn a_standby_that_is_asked_for_shows_its_runs_and_starts_none() {
    let primary = Postgres::start();
    let on_primary = stored_at(serving::project(), &primary.url());
    on_primary.cli("run flow --set text=hi").exits(0);

    let standby = primary.standby();
    let url = format!("{}?target_session_attrs=standby", standby.url());
    let on_standby = stored_at(serving::project(), &url);

    assert_eq!(on_standby.json("runs list")[0]["status"], "succeeded");
    on_standby
        .cli("run flow --set text=hi")
        .exits(2)
        .prints("read-only");
}
