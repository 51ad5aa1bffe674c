//! `stipule test add`, which makes a case of a real run.

use indoc::indoc;
use serde_json::{Value, json};

use super::{TEST_FILE, project_with, write_cases};
use crate::support::{Project, TEXT_SCHEMA, assert_contains, calls, in_sequence, says};

/// Adds the latest run, and checks that its case passes without the store, the model or a tool.
#[track_caller]
fn add_last(project: &Project) -> Value {
    let added = project.json("test add last");
    assert_eq!(added["failures"], json!([]), "{added:#}");

    let requests = project.model.count("");
    project.remove(".stipule");
    project.write("called", "");
    project.remove("called");
    project.cli("test").exits(0);

    assert_eq!(project.model.count(""), requests);
    assert!(!project.exists("called"));
    added["case"].clone()
}

#[test]
fn a_run_with_loops_and_children_becomes_a_case() {
    let project = project_with(indoc! {"
        steps:
          each: {workflow: inner, for_each: [a, b], with: {text: '${{ item }}'}}
          again:
            skill: echo
            with: {text: \"${{ previous.text | default('') }}x\"}
            repeat: {until: output.text | length >= 3, max: 5}
          get: {call: look, with: {id: '004'}}
          fails: {call: broken, with: {}, retry: {attempts: 2, delay: 1ms}, on_error: continue}
        output:
          each: ${{ steps.each.output }}
          again: ${{ steps.again.output }}
          get: ${{ steps.get.output }}
          error: ${{ steps.fails.error.message }}
          run: ${{ run.id }} at ${{ run.started_at }}
    "});
    let inner = format!(
        "input_schema: {TEXT_SCHEMA}\nsteps: {{say: {{skill: echo, with: '${{{{ input }}}}'}}}}\n\
         output: ${{{{ steps.say.output.text }}}}"
    );
    project.write_workflow("inner", &inner);
    project.cli("run flow").exits(0);

    let case = add_last(&project);

    assert_eq!(
        case["steps"]["each[1]/say"],
        json!({"output": {"text": "b"}})
    );
    project.edit("workflows/flow.yaml", ">= 3", ">= 2");
    project.cli("test").exits(1).prints("output.again.text");
}

#[test]
fn a_run_with_approvals_and_events_becomes_a_case() {
    let project = project_with(&format!(
        "steps:
  review: {{approval: Fine?, edit: {{value: {{text: draft}}, schema: {TEXT_SCHEMA}}}}}
  other: {{approval: And?, on_error: continue}}
  refund: {{call: pay, with: {{amount: 500}}}}
  reply: {{wait: {{event: replied, key: k}}, timeout: 1h}}
  silence: {{wait: {{event: never, key: k}}, timeout: 1ms, on_error: continue}}
output: ['${{{{ steps.review.output }}}}', '${{{{ steps.reply.output }}}}']"
    ));
    project.cli("run flow").exits(3);
    project.cli("test add last").exits(2).prints("is waiting");
    project
        .cli("approve last review --set text=better")
        .exits(3);
    project.cli("reject last other --note no").exits(3);
    project.cli("approve last refund --as dana").exits(3);
    project.cli("events send replied --key k --data 7").exits(0);

    let steps = &add_last(&project)["steps"];

    assert_eq!(steps["review"]["value"], json!({"text": "better"}));
    assert_eq!(steps["other"]["reject"], true);
    assert_eq!(steps["refund"]["by"], "dana");
    assert_eq!(steps["silence"], json!({"timeout": true}));
}

#[test]
fn a_failed_run_with_parallel_steps_becomes_a_case() {
    let project = project_with(indoc! {"
        steps:
          pause: {sleep: 1h}
          ask: {approval: Go?}
          slow: {call: slow, with: {}}
          later: {prompt: Hi., needs: [slow]}
          first: {call: look, with: {}}
          second: {call: look, with: {}, needs: [first]}
          fails: {call: broken, with: {}, needs: [second]}
    "});
    let slow = "  slow:\n    risk: read_only\n    \
                command: [sh, -c, 'until [ -e failed ]; do sleep 0.1; done; sleep 2; cat']\npolicy:";
    project.edit("stipule.yaml", "policy:", slow);
    project.edit("stipule.yaml", "[look,", "[slow, look,");
    project.edit("stipule.yaml", "echo it is", "touch failed; echo it is");
    project.cli("run flow").exits(1);

    let case = add_last(&project);

    assert_eq!(case["expect"]["error"]["step"], "fails");
    assert_eq!(case["steps"]["ask"], json!({"waiting": true}));
}

#[test]
fn a_run_with_files_and_tool_calls_becomes_a_case() {
    let project = project_with(indoc! {"
        input_schema: {type: object, required: [letter], properties: {letter: {type: file}}}
        steps:
          get: {call: fetch, with: {path: note.txt}}
          agent: {prompt: Pay., capabilities: [pay]}
        output:
          file: ${{ steps.get.output }}
          text: ${{ input.letter | text }} ${{ steps.get.output | text }}
    "});
    project.write("letter.txt", "a letter");
    let payment = calls("pay", r#"{"amount": 5}"#);
    project
        .model
        .answer(in_sequence(vec![payment, says("paid")]));
    project.cli("run flow --set letter=letter.txt").exits(0);
    project.remove("letter.txt");
    project.remove("data/note.txt");

    let case = add_last(&project);

    assert_eq!(case["expect"]["output"]["text"], "a letter from the folder");
    assert_eq!(case["calls"][0]["result"], json!({"id": "real"}));
}

#[test]
fn a_fork_has_the_fixtures_of_the_steps_that_it_kept() {
    let project = project_with(indoc! {"
        steps:
          each: {skill: echo, for_each: [a, b], with: {text: '${{ item }}'}}
          last: {skill: echo, with: {text: '${{ steps.each.output[1].text }}'}}
    "});
    project.cli("run flow").exits(0);
    project.cli("runs fork last --from last").exits(0);

    assert_eq!(
        add_last(&project)["steps"]["each[0]"]["output"]["text"],
        "a"
    );
}

#[test]
fn the_text_of_a_file_is_kept_and_a_case_is_added_once() {
    let project = project_with("steps: {say: {skill: echo, with: {text: hi}}}");
    write_cases(
        &project,
        "# Mine.\n- steps: {say: {output: {text: mine}}}\n",
    );
    let before = project.read(TEST_FILE);
    project.cli("run flow").exits(0);

    project
        .cli("test add last --name real")
        .exits(0)
        .prints("It passes.");
    let after = project.read(TEST_FILE);
    assert!(after.starts_with(&before));
    assert_contains(&after, "name: real");

    project
        .cli("test add last --name real")
        .exits(2)
        .prints("already has");
    project.write_workflow("flow", "steps: {renamed: {value: 1}}");
    project
        .cli("test add last")
        .exits(2)
        .prints("has no step `say`");
    assert_eq!(project.read(TEST_FILE), after);
}
