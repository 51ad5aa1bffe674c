//! What commands print, and what they leave behind.

use serde_json::json;

use super::{FAILED, output, project_with, run};

#[test]
fn a_bare_number_is_json_unless_text_is_asked_for() {
    for (printed, keys, result) in [
        ("42", "", json!(42)),
        ("12.50", "", json!(12.5)),
        ("1.10", "output: text", json!("1.10\n")),
        ("1.10", "output_schema: {type: string}", json!("1.10")),
        ("1234e56", "output_schema: {type: string}", json!("1234e56")),
        ("1234567", "output_schema: {type: string}", json!("1234567")),
    ] {
        let project = project_with(
            &format!("risk: read_only, command: [echo, '{printed}'], {keys}"),
            "",
        );
        assert_eq!(output(&project), result, "{printed} {keys}");
    }
}

#[test]
fn a_call_ends_with_its_program_although_a_child_holds_the_pipes() {
    // The child lives until the project's folder is removed.
    let script = "(while [ -e tool.sh ]; do sleep 1; done) &\nseq 50000\n";
    let project = project_with(
        "risk: write, timeout: 20s, command: [sh, tool.sh], not_applied: {exit_codes: [2]}",
        "",
    );

    project.write("tool.sh", script);
    assert_eq!(output(&project).as_str().unwrap().lines().count(), 50_000);

    project.write(
        "tool.sh",
        format!("{script}echo 'no such order' >&2; exit 2"),
    );
    run(&project).exits(FAILED).tells("no such order");
}
