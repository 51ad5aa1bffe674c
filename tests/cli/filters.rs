//! Money, dates and the text of files in a workflow's expressions.

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::support::{Project, TEXT_SCHEMA, mentions, outputs_text};

/// "id;amount\nA-1;1100.10\nA-2;2200.20\n" as a file.
const LINES_FILE: &str = concat!(
    r#"{"$file": "data:text/plain;base64,aWQ7YW1vdW50CkEtMTsxMTAwLjEwCkEtMjsyMjAwLjIwCg==","#,
    r#" "name": "a.txt"}"#
);
const FILE: &str = "steps.fetch.output";

/// Creates a project whose first step, `fetch`, gets a text file. `rest` goes on with the steps.
fn project_with_file(rest: &str) -> Project {
    let project = Project::with_workflow(&format!("steps:\n  fetch: {{call: fetch}}\n{rest}"));
    project.write("file.json", LINES_FILE);
    project.configure(indoc! {"
        policy: [{allow: '*'}]
        capabilities:
          fetch:
            risk: read
            command: [cat, file.json]
            output_schema: {type: file}
          mirror:
            risk: read
            command: [cat]
    "});
    project
}

/// Replaces `echo` with a skill that takes a file, and writes its text into the prompt.
fn write_reading_skill(project: &Project) {
    let descriptor = formatdoc! {"
        id: echo
        version: 1.0.0
        input_schema: {{type: object, required: [file], properties: {{file: {{type: file}}}}}}
        output_schema: {TEXT_SCHEMA}
        prompt: prompt.j2
    "};
    project.write("skills/echo/skill.yaml", descriptor);
    project.write(
        "skills/echo/prompt.j2",
        "{% for line in input.file | text | lines %}<{{ line }}>{% endfor %}",
    );
    project.model.answer(|_| outputs_text("ok"));
}

#[test]
fn an_invoice_is_checked_without_a_script_in_any_time_zone() {
    let project = Project::with_workflow(indoc! {r"
        input_schema:
          type: object
          required: [issued, lines]
          properties:
            issued: {type: string, format: date-time}
            lines: {type: string}
        steps:
          lines:
            value: ${{ input.lines | from_csv(['id', 'amount']) }}
          net:
            value: ${{ steps.lines.output | map(attribute='amount') | map('float') | sum }}
        output:
          gross: ${{ (steps.net.output * 1.15) | round(2) }}
          due: ${{ input.issued | date_add('1mo') | date_format('%d.%m.%Y %H:%M') }}
          numbers: ${{ input.lines | regex_findall('A-(\d)') }}
          table: ${{ steps.lines.output | to_csv }}
    "});
    let lines = "ID;Amount\nA-1;1100.10\nA-2;2200.20\n";
    let input = json!({"issued": "2026-01-31T23:30:00+01:00", "lines": lines});
    project.write("in.json", input.to_string());

    project.cli("check").exits(0).omits("warning");
    for zone in ["Pacific/Auckland", "America/Los_Angeles"] {
        let outcome = project.cli_with_env("run flow --input in.json", &[("TZ", zone)]);

        let expected = json!({
            "gross": 3795.35,
            "due": "28.02.2026 23:30",
            "numbers": ["1", "2"],
            "table": "id,amount\nA-1,1100.10\nA-2,2200.20\n",
        });
        assert_eq!(outcome.exits(0).json(), expected);
    }
}

#[test]
fn check_finds_a_bad_literal_or_subject() {
    for (expression, message) in [
        ("input.day | date_add('60 dys')", "is not a duration"),
        ("input.day | date_add('1m')", "`mo` means months"),
        ("input.day | date_diff(input.day, 'dys')", "is not a unit"),
        ("input.day | date_diff('1.3.2026')", "is not a date"),
        ("input.day | date_format('YYYY')", "has no `%` field"),
        ("input.day | date_format(input.day, 'Berlin')", "time zone"),
        ("input.day | regex_findall('(a')", "unclosed group"),
        (r"input.day | regex_replace('a', '\1')", "has no group"),
        ("input.day | regex_search('a') | upper", "may be null"),
        ("[input] | count_by('dya')", "did you mean `day`?"),
        ("[input] | to_csv(['dya'])", "did you mean `day`?"),
        ("input | text", "expects a file"),
        ("input.photo | text", "is neither"),
    ] {
        let project = Project::with_workflow(&formatdoc! {"
            input_schema:
              type: object
              required: [day, photo]
              properties:
                day: {{type: string, format: date}}
                photo: {{type: file, accept: [image/*]}}
            steps:
              a:
                value: ${{{{ {expression} }}}}
        "});

        let outcome = project.cli("check").prints(message);

        assert_ne!(outcome.code, 0, "{expression}");
    }
}

#[test]
fn text_is_read_wherever_an_expression_stands() {
    // A file is read once in a run, so each place gets a run of its own.
    let id = format!("({FILE} | text)[10:13]");
    let returns_a = "output: ${{ steps.a.output }}";
    for (step, expected) in [
        (format!("value: '${{{{ {id} }}}}'"), json!("A-1")),
        (format!("value: 1, when: \"{id} == 'A-1'\""), json!(1)),
        (format!("value: 1, when: \"{id} == 'B-1'\""), json!(null)),
        (
            format!("value: '${{{{ item }}}}', for_each: '${{{{ [{id}] }}}}'"),
            json!(["A-1"]),
        ),
        (
            format!("value: '${{{{ {id} ~ item }}}}', for_each: [1, 2]"),
            json!(["A-11", "A-12"]),
        ),
        (
            format!("value: A-1, repeat: {{until: 'output == {id}', max: 2}}"),
            json!("A-1"),
        ),
        (
            format!("skill: echo, with: {{text: '${{{{ {id} }}}}'}}"),
            json!({"text": "A-1"}),
        ),
        (
            format!("route: {{among: '*'}}, with: {{text: '${{{{ {id} }}}}'}}"),
            json!({"skill": "echo", "result": {"text": "A-1"}}),
        ),
        (
            format!("prompt: 'Is ${{{{ {id} }}}}'"),
            json!({"text": "Is A-1"}),
        ),
        (
            format!("call: mirror, with: {{id: '${{{{ {id} }}}}'}}"),
            json!({"id": "A-1"}),
        ),
        (
            format!("call: mirror, scope: {{mirror: {{id: '${{{{ {id} }}}}'}}}}"),
            json!({"id": "A-1"}),
        ),
        (
            format!("workflow: child, with: {{file: '${{{{ {FILE} }}}}'}}"),
            json!("A-1"),
        ),
    ] {
        let project = project_with_file(&format!("  a: {{{step}}}\n{returns_a}"));
        project.write_workflow(
            "child",
            indoc! {"
                input_schema: {type: object, required: [file], properties: {file: {type: file}}}
                steps: {a: {value: 1}}
                output: ${{ (input.file | text)[10:13] }}
            "},
        );

        assert_eq!(project.cli("run flow").exits(0).json(), expected, "{step}");
    }
}

#[test]
fn a_file_gives_its_rows_and_the_hash_of_its_bytes() {
    let project = project_with_file(&formatdoc! {"
        output:
          rows: ${{{{ {FILE} | text | from_csv | length }}}}
          same: ${{{{ {FILE} | sha256 == {FILE} | text | sha256 }}}}
    "});

    let output = project.cli("run flow").exits(0).json();

    assert_eq!(output, json!({"rows": 2, "same": true}));
}

#[test]
fn text_is_read_again_after_a_resume_also_in_a_prompt() {
    let project = project_with_file(concat!(
        "  ask: {approval: 'Pay ${{ (steps.fetch.output | text)[10:13] }}?'}\n",
        "  read: {skill: echo, needs: [ask], with: {file: '${{ steps.fetch.output }}'}}\n",
    ));
    write_reading_skill(&project);

    project.cli("run flow").exits(3).prints("Pay A-1?");
    project.remove("file.json");
    project.cli("approve last").exits(0);

    let requests = project.model.requests();
    assert_eq!(requests.len(), 1);
    assert!(mentions(&requests[0], "<id;amount><A-1;1100.10>"));
}

#[test]
fn a_file_without_text_fails_its_step_with_the_reason() {
    let project = project_with_file(&format!("  a: {{value: '${{{{ {FILE} | text }}}}'}}"));
    project.write(
        "file.json",
        r#"{"$file": "data:;base64,AP8A/gABAoA=", "name": "a.bin"}"#,
    );

    project
        .cli("run flow")
        .exits(1)
        .prints("`a.bin` has no text to read");
}

#[test]
fn naming_a_digest_gives_no_text() {
    let digest = "a".repeat(64);
    let project = Project::with_workflow(&formatdoc! {"
        steps:
          named:
            value: {{$file: {digest}, name: a.txt, media_type: text/plain, bytes: 1}}
        output: ${{{{ steps.named.output | text }}}}
    "});

    project
        .cli("run flow")
        .exits(1)
        .prints("is not a file of this run");
}
