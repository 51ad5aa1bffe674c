//! stipule connects where `psql` does, and not where it does not.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::servers::{PASSWORD, Postgres, free_port};
use super::{STORE, stored_at};
use crate::serving;
use crate::support::{Outcome, Project, finish};

/// The commands of PostgreSQL's manual. Before OpenSSL 3.2, a certificate that is signed without
/// extensions has version 1.
const FUNCTIONS: &str = r#"
request() { openssl req -new -nodes -text -newkey rsa:2048 -out $1.csr -keyout $1.key -subj "/CN=$2"; }
sign() { name=$1; issuer=$2; shift 2; openssl x509 -req -in $name.csr -text -days 30 -CA $issuer.crt -CAkey $issuer.key -CAcreateserial -out $name.crt "$@"; }
"#;

/// Makes two roots of the same name.
const AUTHORITIES: &str = r#"
printf 'basicConstraints=critical,CA:TRUE\n' > authority.ext
for root in root impostor; do
    request $root root.example
    openssl x509 -req -in $root.csr -text -days 30 -extfile authority.ext -signkey $root.key -out $root.crt
done
"#;

struct Comparison {
    server: Postgres,
    project: Project,
}

impl Comparison {
    fn new() -> Self {
        let project = serving::project();
        project.configure(STORE);
        Self {
            server: Postgres::start(),
            project,
        }
    }

    /// Fills in `{url}`, `{login}`, `{password}`, `{port}` and `{folder}`.
    fn fill(&self, text: &str) -> String {
        text.replace("{url}", &self.server.url())
            .replace(
                "{login}",
                "port={port} user=tester password={password} dbname=postgres",
            )
            .replace("{password}", PASSWORD)
            .replace("{port}", &self.server.port.to_string())
            .replace("{folder}", self.server.folder().to_str().unwrap())
    }

    fn stipule(&self, string: &str, variables: &[(&str, String)]) -> Outcome {
        finish(
            self.project
                .command("runs list")
                .env("DATABASE_URL", self.fill(string))
                .envs(variables.to_vec()),
            "",
        )
    }

    #[track_caller]
    fn both(&self, connect: bool, string: &str, variables: &[(&str, &str)]) {
        let variables: Vec<_> = variables
            .iter()
            .map(|(name, value)| (*name, self.fill(value)))
            .collect();
        let mut psql = self.project.program("psql");
        let psql = finish(
            psql.args([&self.fill(string), "-wXc", "SELECT"])
                .envs(variables.clone()),
            "",
        );
        assert_eq!(
            psql.code == 0,
            connect,
            "psql with `{string}`: {}",
            psql.err
        );

        let stipule = self.stipule(string, &variables);
        assert_eq!(
            stipule.code == 0,
            connect,
            "stipule with `{string}`: {}",
            stipule.err
        );
        assert!(!stipule.err.contains(PASSWORD), "{}", stipule.err);
    }

    #[track_caller]
    fn connect(&self, string: &str) {
        self.both(true, string, &[]);
    }

    #[track_caller]
    fn fail(&self, string: &str) {
        self.both(false, string, &[]);
    }

    /// Runs a script that makes `server.crt` and `server.key`, and has the server present those.
    fn present(&mut self, script: &str) {
        self.server.shell(&format!(
            "{FUNCTIONS}{script}\ncp server.crt server.key data"
        ));
        self.server.restart();
    }

    fn write_private(&self, path: &str, text: &str) {
        self.project.write(path, text);
        fs::set_permissions(
            self.project.root().join(path),
            Permissions::from_mode(0o600),
        )
        .unwrap();
    }
}

#[test]
fn strings_variables_and_files_mean_what_they_do_to_psql() {
    let it = Comparison::new();
    let unused = free_port();
    for string in [
        "host=localhost {login}",
        "host = 'localhost'  {login} application_name='a \\'quoted\\' name'",
        "host={folder} {login} sslmode=verify-full",
        "postgresql://tester:{password}@:{port}/postgres?host={folder}",
        "postgresql:///postgres?host=localhost&port={port}&user=tester&password={password}",
        "hostaddr=127.0.0.1 {login} sslmode=require",
        "host=db.invalid hostaddr=127.0.0.1 {login} sslmode=prefer",
        &format!("postgres://tester:{{password}}@127.0.0.1:{unused},localhost:{{port}}/postgres"),
        "{url}?ssl=true",
        "{url}?sslmode=allow",
        "{url}?channel_binding=require",
        "{url}?sslmode=require&ssl_max_protocol_version=TLSv1.2&sslsni=0&sslcompression=0&sslpassword=unused",
        "{url}?gssencmode=disable&krbsrvname=postgres&client_encoding=LATIN1&fallback_application_name=other",
        "{url}?keepalives=1&keepalives_count=3&keepalives_idle=30&tcp_user_timeout=9000&connect_timeout=0",
        "{url}?target_session_attrs=primary&options=-c%20statement_timeout%3D5s%20-c%20search_path%3Dother",
        "{url}?target_session_attrs=prefer-standby&sslcert=absent.crt&passfile=absent",
    ] {
        it.connect(string);
    }
    for string in [
        "{url}?sslmode=strict",
        "{url}?colour=blue",
        "{url}?gssencmode=require",
        "{url}?target_session_attrs=standby",
        "{url}?sslmode=disable&channel_binding=require",
        "host=localhost,localhost,localhost {login} port={port},{port}",
    ] {
        it.fail(string);
    }

    let all = [
        ("PGHOST", "{folder}"),
        ("PGPORT", "{port}"),
        ("PGUSER", "tester"),
        ("PGPASSWORD", "{password}"),
        ("PGDATABASE", "postgres"),
    ];
    it.both(true, "postgres://", &all);
    it.both(false, "dbname=absent", &all);
    it.both(
        true,
        "{url}",
        &[("PGPASSWORD", "wrong"), ("PGUSER", "wrong")],
    );
    it.both(false, "{url}", &[("PGSSLMODE", "verify-full")]);

    let without_password = "postgres://tester@localhost:{port}/postgres";
    it.fail(without_password);
    it.write_private(
        "home/.pgpass",
        &it.fill("# note\nother:*:*:*:wrong\nlocalhost:{port}:*:tester:{password}\n"),
    );
    it.connect(without_password);
    fs::set_permissions(
        it.project.root().join("home/.pgpass"),
        Permissions::from_mode(0o644),
    )
    .unwrap();
    it.fail(without_password);
    it.stipule(without_password, &[]).tells("chmod 600");

    let service = "[other]\nuser=wrong\n[shop]\nhost=localhost\nport={port}\nuser=tester\npassword={password}\n";
    it.project.write("home/.pg_service.conf", it.fill(service));
    it.both(true, "service=shop dbname=postgres", &[("PGUSER", "wrong")]);
}

#[test]
fn certificates_are_trusted_as_psql_trusts_them() {
    let mut it = Comparison::new();
    it.server.shell(&format!("{FUNCTIONS}{AUTHORITIES}"));
    let verified = |mode: &str, host: &str, root: &str| {
        format!(
            "host={host} hostaddr=127.0.0.1 {{login}} sslmode={mode} sslrootcert={{folder}}/{root}.crt"
        )
    };

    let self_signed = "openssl req -new -x509 -days 30 -nodes -text -out server.crt -keyout server.key -subj /CN=db.test";
    let intermediate = "request middle middle.example; sign middle root -extfile authority.ext
        request server db.test; sign server middle; cat middle.crt >> server.crt";
    let alternative = "echo subjectAltName=DNS:*.test > names.ext
        request server other.example; sign server root -extfile names.ext";
    for (script, root) in [
        (self_signed, "server"),
        (
            "request server db.test; openssl x509 -req -in server.csr -signkey server.key -out server.crt",
            "server",
        ),
        ("request server db.test; sign server root", "root"),
        (
            "request server db.test; sign server root -extfile authority.ext",
            "root",
        ),
        (intermediate, "root"),
        (alternative, "root"),
    ] {
        it.present(script);
        it.connect("{url}?sslmode=require&channel_binding=require");
        it.connect(&verified("verify-full", "db.test", root));
        it.connect(&format!(
            "{} ssl_max_protocol_version=TLSv1.2",
            verified("verify-ca", "other.example", root)
        ));
        it.fail(&verified("verify-full", "other.example", root));
        it.fail(&verified("verify-ca", "db.test", "impostor"));
        it.fail(&verified("require", "db.test", "impostor"));
    }

    // Only from release 16 on does `psql` know the system's authorities.
    let system = "host=db.test hostaddr=127.0.0.1 {login} sslrootcert=system";
    it.present("echo subjectAltName=DNS:db.test > names.ext; request server db; sign server root -extfile names.ext");
    it.stipule(system, &[]).exits(2).tells("certificate");
    it.stipule(system, &[("SSL_CERT_FILE", it.fill("{folder}/root.crt"))])
        .exits(0);

    let expired = "request server db.test; sign server root -days -1";
    let by_a_server = "request middle middle.example; sign middle root
        request server db.test; sign server middle; cat middle.crt >> server.crt";
    for script in [expired, by_a_server] {
        it.present(script);
        it.fail(&verified("verify-ca", "db.test", "root"));
        it.connect(&verified("prefer", "db.test", "root"));
    }
}

#[test]
fn a_server_that_insists_on_tls_or_a_client_certificate_gets_them() {
    let mut it = Comparison::new();
    it.server.shell(&format!(
        "{FUNCTIONS}{AUTHORITIES}
        request client holder; sign client root
        echo \"ssl_ca_file = '$PWD/root.crt'\" >> data/postgresql.conf
        echo 'hostssl all holder 127.0.0.1/32 cert' > data/pg_hba.conf
        echo 'hostnossl all plain 127.0.0.1/32 trust' >> data/pg_hba.conf
        echo 'hostssl all tester 127.0.0.1/32 scram-sha-256' >> data/pg_hba.conf"
    ));
    it.server
        .sql("CREATE ROLE holder LOGIN SUPERUSER; CREATE ROLE plain LOGIN SUPERUSER");
    it.server.restart();

    it.connect("{url}");
    it.connect("{url}?sslmode=allow");
    it.fail("{url}?sslmode=disable");
    it.connect("postgres://plain@localhost:{port}/postgres?sslmode=prefer");
    it.fail("postgres://plain@localhost:{port}/postgres?sslmode=require");

    let holder = "postgres://holder@localhost:{port}/postgres?sslmode=require";
    it.fail(holder);
    for extension in ["crt", "key"] {
        let text =
            fs::read_to_string(it.server.folder().join(format!("client.{extension}"))).unwrap();
        it.write_private(&format!("client.{extension}"), &text);
    }
    it.connect(&format!("{holder}&sslcert=client.crt&sslkey=client.key"));
    for extension in ["crt", "key"] {
        let text = it.project.read(&format!("client.{extension}"));
        it.write_private(&format!("home/.postgresql/postgresql.{extension}"), &text);
    }
    it.connect(holder);
}

#[test]
fn a_standby_that_is_asked_for_shows_its_runs_and_starts_none() {
    let primary = Postgres::start();
    stored_at(serving::project(), &primary.url())
        .cli("run flow --set text=hi")
        .exits(0);
    let standby = primary.standby();

    let project = stored_at(
        serving::project(),
        &format!("{}?target_session_attrs=standby", standby.url()),
    );
    assert_eq!(project.json("runs list")[0]["status"], "succeeded");
    project
        .cli("run flow --set text=hi")
        .exits(2)
        .tells("read-only");
}
