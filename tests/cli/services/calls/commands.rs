//! What commands print, which environment they get, and what they leave running.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use super::{assert_fails, output, project_with};
use crate::support::{Project, assert_contains, assert_lacks, string};

/// Creates a project whose capability runs `command`, with one more key or none.
fn running(risk: &str, command: &str, key: &str) -> Project {
    project_with(&formatdoc! {"
        risk: {risk}
        command: {command}
        {key}
    "})
}

#[track_caller]
fn read(command: &str, key: &str) -> Value {
    output(&running("read_only", command, key))
}

#[track_caller]
fn write(command: &str) -> Value {
    output(&running("write", command, ""))
}

#[test]
fn a_command_may_print_text_or_nothing() {
    assert_eq!(read("[echo, '1.10']", "output: text"), "1.10\n");
    assert_eq!(read("['true']", "output: text"), "");
    assert_eq!(write("['true']"), Value::Null);
    assert_eq!(write("[echo, Sent.]"), "Sent.\n");
    assert_eq!(read(r#"[printf, '%s', '"\udc00"']"#, ""), "\u{fffd}");
    assert_eq!(
        read("[echo, '89470000000123456789']", ""),
        "89470000000123456789"
    );

    let not_json = running("read_only", "[echo, words]", "");
    assert_fails(&not_json, "`output: text`");

    let latin_1 = running("read_only", r"[printf, 'M\374']", "output: text");
    assert_fails(&latin_1, "not UTF-8");
}

#[test]
fn a_bare_number_is_json_unless_text_is_asked_for() {
    let as_string = "output_schema: {type: string}";

    assert_eq!(read("[echo, '42']", ""), json!(42));
    assert_eq!(read("[echo, '12.50']", ""), json!(12.5));
    assert_eq!(read("[echo, '1.10']", "output: text"), "1.10\n");
    assert_eq!(read("[echo, '1.10']", as_string), "1.10");
    assert_eq!(read("[echo, '1234e56']", as_string), "1234e56");
    assert_eq!(read("[echo, '1234567']", as_string), "1234567");
}

#[test]
fn a_command_gets_the_proxy_and_certificates_but_cannot_reveal_the_password() {
    let mut project = running("read_only", "[env]", "output: text");
    project.environment.extend([
        (
            "https_proxy",
            "http://ann:made-up-pw@proxy.invalid:3128".to_owned(),
        ),
        ("NODE_EXTRA_CA_CERTS", "/ca.pem".to_owned()),
    ]);

    let printed = output(&project).to_string();

    assert_contains(&printed, "https_proxy=http://[redacted]@proxy.invalid:3128");
    assert_contains(&printed, "NODE_EXTRA_CA_CERTS=/ca.pem");
    assert_lacks(&printed, "SECRET=");
}

#[test]
fn a_call_ends_with_its_program_although_a_child_holds_the_pipes() {
    let project = project_with(indoc! {"
        risk: write
        timeout: 20s
        command: [sh, tool.sh]
        not_applied:
          exit_codes: [2]
    "});
    // The child lives until the project's folder is removed.
    let script = indoc! {"
        (while [ -e tool.sh ]; do sleep 1; done) &
        seq 50000
    "};

    project.write("tool.sh", script);
    assert_eq!(string(&output(&project)).lines().count(), 50_000);

    project.write(
        "tool.sh",
        format!("{script}echo 'no such order' >&2; exit 2"),
    );
    assert_fails(&project, "no such order");
}
