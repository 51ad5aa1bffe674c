//! Which files a run and its models can open, also after a crash, in a fork and in a replay.

use indoc::{formatdoc, indoc};
use serde_json::json;

use super::{NOT_HELD, PNG, PNG_BASE64, TAKES_SCAN, png, project_with, read_bytes, run};
use crate::support::{
    ECHO_HI, Project, array, assert_contains, calls, echo, in_sequence, mentions, no_reply,
    outputs_text, string,
};

const PRINTS_SCAN: &str = "risk: read_only\ncommand: [cat, in/scan.png]\noutput: file";

/// Loads a file, asks the model something, and only then saves the file.
const LOAD_ASK_SAVE: &str = indoc! {"
    steps:
      scan: {call: api, with: {}}
      ask: {skill: echo, needs: [scan], with: {text: hi}}
      keep:
        call: save
        needs: [ask]
        with: {path: a.png, file: '${{ steps.scan.output }}'}
"};

fn give_vision(project: &Project) {
    let features = "retries: 0, features: [structured_output, tools, vision]";
    project.edit("stipule.yaml", "retries: 0", features);
}

/// Creates a project whose skill is shown the scan, and may call `api`.
pub(super) fn shows_scan(api: &str) -> Project {
    let workflow = indoc! {"
        steps:
          scan: {call: load, with: {path: scan.png}}
          a: {skill: echo, with: {scan: '${{ steps.scan.output }}'}}
    "};
    let project = project_with(workflow, api);
    let skill = formatdoc! {"
        id: echo
        version: 1.0.0
        {TAKES_SCAN}
        output_schema: {{type: object, properties: {{text: {{type: string}}}}}}
        required_capabilities: [api]
    "};
    project.write("skills/echo/skill.yaml", skill);
    give_vision(&project);
    project
}

/// Returns what the model has been told of each of its calls.
pub(super) fn tool_results(project: &Project) -> Vec<String> {
    let request = project.model.requests().pop().unwrap();
    let messages = array(&request["messages"]).iter();
    let results = messages.filter(|message| message["role"] == "tool");
    results
        .map(|message| string(&message["content"]).to_owned())
        .collect()
}

/// Creates a project whose skill may get the scan from `api`, and may save files.
fn with_tools() -> Project {
    let project = project_with(ECHO_HI, PRINTS_SCAN);
    project.write_skill("risk: write\nrequired_capabilities: [api, save]");
    give_vision(&project);
    project
}

#[test]
fn a_model_sees_the_file_of_one_tool_and_passes_it_to_another() {
    let project = with_tools();
    let digest = png("")["$file"].take();
    let save = |path, file| calls("save", &json!({"path": path, "file": file}).to_string());
    project.model.answer(in_sequence(vec![
        calls("api", "{}"),
        save("by-name.png", json!({"$file": "output.png"})),
        save("by-prefix.png", json!({"$file": string(&digest)[..12]})),
        save("whole.png", png("output.png")),
        outputs_text("done"),
    ]));
    run(&project).exits(0);

    let requests = project.model.requests();
    assert!(!mentions(&requests[0], PNG_BASE64));
    assert!(mentions(
        &requests[1],
        &format!("data:image/png;base64,{PNG_BASE64}")
    ));
    for path in ["out/by-name.png", "out/by-prefix.png", "out/whole.png"] {
        assert_eq!(read_bytes(&project, path), PNG);
    }
    project
        .cli("why")
        .exits(0)
        .prints("output.png")
        .omits(PNG_BASE64);
}

#[test]
fn a_model_cannot_open_a_file_that_it_was_not_shown() {
    let project = with_tools();
    let forged = json!({"path": "a.png", "file": png("scan.png")}).to_string();
    let attempt = || {
        let replies = vec![calls("save", &forged), outputs_text("done")];
        project.model.answer(in_sequence(replies));
        run(&project).exits(0);
        tool_results(&project).remove(0)
    };

    // An earlier step of the same run has the file.
    let workflow = indoc! {"
        steps:
          scan: {call: load, with: {path: scan.png}}
          a: {skill: echo, needs: [scan], with: {text: hi}}
    "};
    project.write_workflow("flow", workflow);
    assert_contains(&attempt(), "is not a file that you were given");

    // Only the earlier run has it.
    project.write_workflow("flow", ECHO_HI);
    assert_contains(&attempt(), NOT_HELD);

    assert!(!project.exists("out/a.png"));
    assert_eq!(project.model.count(PNG_BASE64), 0);
}

#[test]
fn a_digest_in_a_result_opens_nothing() {
    let project = project_with(LOAD_ASK_SAVE, PRINTS_SCAN);
    run(&project).exits(0);
    project.remove("out");

    project.write("forged.json", png("scan.png").to_string());
    project.edit("stipule.yaml", "in/scan.png", "forged.json");
    project.edit("stipule.yaml", "output: file", "output: json");
    run(&project).exits(1).prints(NOT_HELD);
    assert!(!project.exists("out"));

    give_vision(&project);
    project.write_workflow("flow", ECHO_HI);
    project.write_skill("required_capabilities: [api]");
    project
        .model
        .answer(in_sequence(vec![calls("api", "{}"), outputs_text("done")]));
    run(&project).exits(0);
    assert_contains(&tool_results(&project)[0], "scan.png");
    assert_eq!(project.model.count(PNG_BASE64), 0);
}

#[test]
fn a_file_from_a_call_is_there_after_a_crash_and_in_a_fork() {
    let project = project_with(LOAD_ASK_SAVE, PRINTS_SCAN);
    project.model.answer(|_| no_reply());
    drop(project.start_until("run flow", "hi"));

    project.remove("in");
    project.model.answer(echo);
    project.cli("runs resume last").exits(0);
    assert_eq!(read_bytes(&project, "out/a.png"), PNG);

    project.remove("out");
    project
        .cli("runs fork last --from ask --repeat-writes")
        .exits(0);
    assert_eq!(read_bytes(&project, "out/a.png"), PNG);
}

#[test]
fn a_fork_gets_the_file_of_a_write_that_its_sibling_has_made() {
    let workflow = indoc! {"
        steps:
          ask: {skill: echo, with: {text: hi}}
          scan: {call: api, needs: [ask], with: {}}
          size: {call: count, with: {scan: '${{ steps.scan.output }}'}}
        output: ${{ steps.size.output }}
    "};
    let project = project_with(workflow, "");
    let count = "  count: {risk: read_only, command: [sh, -c, 'wc -c < $0', '${{ args.scan }}']}";
    super::configure(&project, &PRINTS_SCAN.replace("read_only", "write"), count);

    project
        .model
        .answer(|_| wiremock::ResponseTemplate::new(400));
    let failed = project.cli("run flow --json").exits(1).json();
    let fork = format!("runs fork {} --from ask", string(&failed["id"]));
    let first = project.cli(&format!("{fork} --json")).exits(1).json();

    project.model.answer(echo);
    assert_eq!(project.json(&fork)["output"], PNG.len());

    project.remove("in");
    let resume = format!("runs resume {}", string(&first["id"]));
    assert_eq!(project.json(&resume)["output"], PNG.len());
}

#[test]
fn a_replay_shows_the_model_the_file_that_a_tool_returned() {
    let project = with_tools();
    project.model.answer(|request| {
        if mentions(request, "output.png") {
            outputs_text("done")
        } else {
            calls("api", "{}")
        }
    });
    run(&project).exits(0);
    assert_eq!(project.model.count(PNG_BASE64), 1);

    project.remove("in");
    project.write("skills/echo/instructions.md", "Look at the scan.");
    project.edit("skills/echo/skill.yaml", "1.0.0", "1.0.1");
    project.cli("skills publish echo").exits(0);
    project.cli("replay echo@1.0.1").exits(0);
    assert_eq!(project.model.count(PNG_BASE64), 2);
}
