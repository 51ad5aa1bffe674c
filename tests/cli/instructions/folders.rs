//! A version of a skill is its whole folder.

use std::fs::File;

use indoc::indoc;
use serde_json::{Value, json};

use super::loads_skills;
use crate::support::{
    Project, RETURN_HI, array, assert_contains, assert_lacks, calls, in_sequence, last_message,
    pluck, says, string,
};

const GUIDE: &str = "skills/echo/references/guide.md";

/// Creates a project whose skill `echo` has a reference, which its model reads.
fn project_with_guide(workflow: &str) -> Project {
    let project = Project::with_workflow(workflow);
    project.write(GUIDE, "FIRST");
    project
        .model
        .answer(loads_skills(&[json!({"file": "references/guide.md"})]));
    project
}

/// Returns the calls of the last run's last decision.
fn last_calls(project: &Project) -> Vec<Value> {
    array(&project.last_decisions().last().unwrap()["calls"]).to_vec()
}

fn digest(project: &Project) -> Value {
    project.json("skills show echo")["digest"].clone()
}

#[test]
fn the_digest_covers_every_file_except_evals_hidden_ones_and_by_products() {
    let project = Project::with_workflow(RETURN_HI);
    let bare = digest(&project);

    for path in [
        "evals/cases.yaml",
        ".notes",
        "prod.env",
        "scripts/__pycache__/a.pyc",
    ] {
        project.write(&format!("skills/echo/{path}"), "cases: []");
    }
    assert_eq!(digest(&project), bare);

    project.write(GUIDE, "a\nb\n");
    let with_guide = digest(&project);
    assert_ne!(with_guide, bare);

    project.write(GUIDE, "\u{feff}a\r\nb\r\n");
    assert_eq!(digest(&project), with_guide);
}

#[test]
fn a_schema_that_another_refers_to_is_no_further_file() {
    let project = Project::with_workflow(RETURN_HI);
    project.unpack(indoc! {r#"
        ==> skills/echo/skill.yaml
        {id: echo, version: 1.0.0, input_schema: schemas/in.json, output_schema: Out}
        ==> skills/echo/schemas/in.json
        {"$ref": "parts/text.json"}
        ==> skills/echo/schemas/Out.json
        {"$ref": "../schemas/parts/text.json"}
        ==> skills/echo/schemas/parts/text.json
        {"type": "object", "properties": {"text": {"type": "string"}}}
    "#});

    assert_eq!(project.json("skills show echo")["files"], Value::Null);
}

#[test]
fn a_diff_names_the_files_and_publishing_needs_a_new_number() {
    let project = project_with_guide(RETURN_HI);
    project.write("skills/echo/old.txt", "old");
    project.cli("skills publish echo").exits(0);

    project.write(GUIDE, "SECOND");
    project.write("skills/echo/new.bin", [0, 159, 146]);
    project.remove("skills/echo/old.txt");

    project.cli("skills publish echo").exits(1).prints("1.0.1");
    project
        .cli("skills diff echo@1.0.0 skills/echo")
        .exits(1)
        .prints("`references/guide.md` changed")
        .prints("`new.bin` was added")
        .prints("`old.txt` was removed");
}

#[test]
fn a_published_version_reads_its_files_from_the_store() {
    let project = project_with_guide(RETURN_HI);
    project.cli("skills publish echo").exits(0);
    project.remove("skills");

    project.cli("run flow").exits(0);
    project.cli("runs prune --older-than 0s").exits(0);
    project.cli("run flow").exits(0);

    assert_eq!(last_calls(&project)[0]["result"]["text"], "FIRST");
    let tools = project.model.requests()[0]["tools"].to_string();
    assert_contains(&tools, "references/guide.md");
}

#[test]
fn a_waiting_run_keeps_the_files_of_its_working_copy() {
    let project = project_with_guide(indoc! {"
        steps:
          gate: {approval: Go}
          a: {skill: echo, needs: [gate], with: {text: hi}}
    "});
    project.cli("run flow").exits(3);
    project.write(GUIDE, "SECOND");

    project.cli("approve last").exits(0);

    assert_eq!(last_calls(&project)[0]["result"]["text"], "FIRST");
}

#[test]
fn the_files_of_a_working_copy_are_stored_again_after_a_prune() {
    let project = project_with_guide(RETURN_HI);
    project.cli("run flow").exits(0);
    project.cli("runs prune --older-than 0s").exits(0);

    project.cli("run flow").exits(0);
    project.remove("skills");
    project.cli("runs fork last --from a").exits(0);

    assert_eq!(last_calls(&project)[0]["result"]["text"], "FIRST");
}

#[test]
fn evals_replays_and_shadows_read_the_files_of_the_version_that_they_try() {
    let project = project_with_guide(RETURN_HI);
    project.write(
        "skills/echo/evals/cases.yaml",
        "cases: [{input: {text: hi}}]",
    );
    project.cli("skills publish echo").exits(0);
    project.cli("run flow").exits(0);

    project.write(GUIDE, "SECOND");
    project.edit("skills/echo/skill.yaml", "1.0.0", "1.0.1");
    project.cli("skills publish echo").exits(0);
    project.write(GUIDE, "UNPUBLISHED");

    project.cli("eval echo@1.0.1").exits(0);
    assert_eq!(project.model.count("SECOND"), 1);
    project.cli("replay echo@1.0.1").exits(0);
    assert_eq!(project.model.count("SECOND"), 2);
    project.cli("rollout start echo@1.0.1 --skip-eval").exits(0);
    project.cli("run flow").exits(0);
    assert_eq!(project.model.count("SECOND"), 3);

    assert_eq!(project.model.count("FIRST"), 2);
    assert_eq!(project.model.count("UNPUBLISHED"), 0);
}

#[test]
fn a_long_file_comes_in_parts_and_a_bad_request_gets_a_clear_error() {
    let project = Project::with_workflow(RETURN_HI);
    project.write("skills/echo/long.md", format!("a{}END", "é".repeat(40_000)));
    project.write("skills/echo/logo.png", [0x89, 0, 0xff]);
    project.model.answer(loads_skills(&[
        json!({"file": "{baseDir}/long.md"}),
        json!({"file": "./long.md", "offset": 59_999}),
        json!({"file": "logo.png"}),
        json!({"file": "../../stipule.yaml"}),
        json!({"file": "lnog.md"}),
    ]));

    project.cli("run flow").exits(0);

    let calls = last_calls(&project);
    assert_eq!(calls[0]["result"]["next_offset"], 59_999);
    assert!(string(&calls[1]["result"]["text"]).ends_with("END"));
    let errors = pluck(&calls[2..], "/error/message");
    assert_contains(string(&errors[0]), "not UTF-8 text");
    assert_contains(string(&errors[1]), "has no file");
    assert_contains(string(&errors[2]), "did you mean `long.md`");
}

#[test]
#[cfg(unix)]
fn a_link_must_lead_to_a_visible_file_of_the_skill() {
    let project = project_with_guide(RETURN_HI);
    project.write("skills/echo/.secret", "hidden");
    project.link("skills/echo/alias.md", "references/guide.md");
    project.cli("check").exits(0);

    for (target, cause) in [
        ("../../stipule.yaml", "outside the skill's folder"),
        (".secret", "a hidden file"),
        ("missing.md", "a missing file"),
        (".", "leads back to its own folder"),
    ] {
        project.link("skills/echo/link", target);
        project
            .cli("run flow")
            .exits(2)
            .prints("skills/echo/link")
            .prints(cause);
        std::fs::remove_file(project.root().join("skills/echo/link")).unwrap();
    }
}

#[test]
fn a_folder_past_the_limit_is_refused_only_where_the_skill_is_used() {
    let project = Project::with_workflow("steps: {a: {prompt: Hello}}");
    project.write_skill_file("skills/huge", "Body");
    let data = File::create(project.root().join("skills/huge/data.bin")).unwrap();
    data.set_len(1 << 36).unwrap();

    project.cli("run flow").exits(0);

    project.write_workflow("flow", "steps: {a: {prompt: Use $huge}}");
    project
        .cli("run flow")
        .exits(2)
        .prints("more than 50 MiB")
        .prints("skills/huge/data.bin");
}

#[test]
fn check_warns_of_references_that_a_model_without_tools_cannot_read() {
    let project = Project::with_workflow(RETURN_HI);
    project.edit(
        "stipule.yaml",
        "retries: 0",
        "features: [structured_output]",
    );
    project.write("skills/echo/README.md", "For people.");
    project.cli("check --deny-warnings").exits(0);

    project.write("skills/echo/knowledge/tone.md", "For the model.");

    project
        .cli("check")
        .exits(0)
        .prints("such as `knowledge/tone.md`");
}

#[test]
fn a_plain_skill_gets_its_folder_and_its_arguments() {
    let project = Project::with_workflow("steps: {a: {skill: fix, with: {task: 12 urgent}}}");
    let body = "Fix issue $ARGUMENTS[0] ($ARGUMENTS). See {baseDir}/how.md in {baseDir}";
    project.write_skill_file("skills/fix", body);
    project.write("skills/fix/how.md", "HOW");

    project.cli("run flow").exits(0);

    let request = &project.model.requests()[0];
    assert_eq!(
        last_message(request)["content"],
        "Fix issue 12 (12 urgent). See how.md in ."
    );
    assert_lacks(&request.to_string(), "ARGUMENTS");
}

#[test]
fn a_contract_beside_a_skill_md_keeps_its_description_and_appends_no_examples() {
    let project = Project::with_workflow(RETURN_HI);
    project.remove("skills/echo/instructions.md");
    project.write_skill_file("skills/echo", "Body");
    project.write("skills/echo/examples/one.md", "EXAMPLE");

    let skill = project.json("skills show echo");

    assert_eq!(skill["description"], "About echo.");
    assert_eq!(skill["instructions"], "Body");
    assert!(skill["files"]["examples/one.md"].is_object());
}

#[test]
fn only_a_skill_that_takes_text_gets_capabilities_from_its_step() {
    let project = Project::with_workflow(indoc! {"
        steps:
          a: {skill: commit, with: {task: Write it}, capabilities: [git.status]}
    "});
    project.write_skill_file("skills/commit", "Run `git status`.");
    let capability =
        "capabilities:\n  git.status: {risk: read_only, command: [echo, clean], output: text}";
    project.configure(capability);
    project.cli("check").exits(2).prints("not-granted");

    project.configure(&format!(
        "{capability}\npolicy: [{{allow: git.status, skills: [commit]}}]"
    ));
    project
        .model
        .answer(in_sequence(vec![calls("git_status", "{}"), says("Done")]));
    project.cli("run flow").exits(0);
    assert_eq!(last_calls(&project)[0]["result"], "clean\n");

    project.edit(
        "workflows/flow.yaml",
        "commit, with: {task",
        "echo, with: {text",
    );
    project
        .cli("check")
        .exits(2)
        .prints("lists its own capabilities");
}

#[test]
fn quotes_keep_an_argument_together() {
    let task = r#""two words" it's #3"#;
    let project = Project::with_workflow(
        &json!({"steps": {"a": {"skill": "fix", "with": {"task": task}}}}).to_string(),
    );
    project.write_skill_file("skills/fix", "$ARGUMENTS[0]|$ARGUMENTS[1]|$ARGUMENTS[2]");

    project.cli("run flow").exits(0);

    let request = &project.model.requests()[0];
    assert_eq!(last_message(request)["content"], "two words|it's|#3");
}

/// Release 0.1.0 stored a version without its files, and a named skill read them from disk.
#[test]
fn a_named_version_that_was_published_without_files_reads_those_on_disk() {
    let project = Project::with_workflow("steps: {a: {prompt: Use $echo}}");
    project.remove("skills/echo/instructions.md");
    project.write_skill_file("skills/echo", "Read references/guide.md.");
    project.cli("skills publish echo").exits(0);
    project.write(GUIDE, "ON DISK");
    let read = json!({"skill": "echo", "file": "references/guide.md"});
    project.model.answer(loads_skills(&[read]));

    project
        .cli("run flow")
        .exits(0)
        .prints("was published without the other files");

    assert_eq!(project.model.count("ON DISK"), 1);
}
