//! What `stipule test` prints and writes, and which cases it runs.

use indoc::indoc;
use serde_json::json;

use super::{failures, project_with, write_cases};
use crate::support::{Project, array, pluck};

fn branching() -> Project {
    project_with(indoc! {"
        input_schema: {type: object, required: [n], properties: {n: {type: integer}}}
        steps:
          small: {value: 1, when: input.n < 10}
          large: {value: 2, when: input.n >= 10}
        output: {n: '${{ input.n }}'}
    "})
}

#[test]
fn a_failure_says_what_was_expected_what_happened_and_where() {
    let case = indoc! {"
        - input: {n: 1}
          expect:
            steps: {large: succeeded}
            output:
              n: 2
              m: null
          assert: [output.n > 5]
    "};

    let expected = indoc! {"
        tests/flow.test.yaml:7:10: expected `output.n` to be 2, but it is 1
        tests/flow.test.yaml:8:10: expected `output.m` to be null, but it is absent
        tests/flow.test.yaml:5:20: expected `large` to succeed, but it was skipped
        tests/flow.test.yaml:9:12: `output.n > 5` is false, where `output.n` is 1"};
    assert_eq!(failures(&branching(), case), expected);
}

#[test]
fn a_run_must_succeed_unless_its_case_says_otherwise() {
    let project = project_with("steps: {say: {prompt: Hi.}}");

    assert_eq!(
        failures(&project, "- steps: {say: {error: down}}"),
        "tests/flow.test.yaml:3:3: expected the run to succeed, but it failed at `say` \
         (provider): down"
    );
}

#[test]
fn uncovered_steps_are_named() {
    let project = branching();
    write_cases(&project, "- input: {n: 1}");
    assert_eq!(project.json("test")["uncovered"], json!(["large"]));
    project
        .cli("test")
        .prints("No case runs `large` in `flow`.");

    project.write_workflow("other", "steps: {only: {value: 1}}");
    assert_eq!(
        project.json("test")["uncovered"],
        json!(["flow/large", "other/only"])
    );
    assert_eq!(project.json("test flow")["uncovered"], json!(["large"]));
}

#[test]
fn cases_are_chosen_by_workflow_file_and_name() {
    let project = branching();
    write_cases(
        &project,
        "- {name: Small one, input: {n: 1}}\n- {name: large, input: {n: 11}}",
    );
    project.write_workflow("other", "steps: {only: {value: 1}}");
    project.write(
        "tests/more/x.test.yml",
        "workflow: other\ncases: [{name: small too}]",
    );

    for (arguments, names) in [
        ("", json!(["Small one", "large", "small too"])),
        ("flow", json!(["Small one", "large"])),
        ("tests/more/x.test.yml", json!(["small too"])),
        ("--name small", json!(["Small one", "small too"])),
        ("flow --name small", json!(["Small one"])),
    ] {
        let report = project.json(format!("test {arguments}").trim());
        assert_eq!(json!(pluck(array(&report["cases"]), "/name")), names);
    }
}

#[test]
fn junit_has_a_test_for_each_case() {
    let project = branching();
    let cases = "- {name: 'a <b> & \"c\"', input: {n: 1}}\n- {input: {n: 1}, assert: [1 > 2]}";
    write_cases(&project, cases);

    project.cli("test --junit out/tests.xml").exits(1);

    let xml = project.read("out/tests.xml");
    let document = roxmltree::Document::parse(&xml).unwrap();
    assert_eq!(document.root_element().attribute("failures"), Some("1"));
    let tests: Vec<_> = document
        .descendants()
        .filter(|node| node.has_tag_name("testcase"))
        .collect();
    assert_eq!(tests[0].attribute("name"), Some("a <b> & \"c\""));
    assert!(!tests[0].has_children());
    let failure = tests[1].first_child().unwrap().text().unwrap();
    assert!(failure.ends_with("`1 > 2` is false"), "{failure}");
}

#[test]
fn the_skills_on_disk_are_tested_and_else_the_published_ones() {
    let project = project_with("steps: {say: {skill: echo@^1, with: {text: hi}}}");
    write_cases(&project, "- steps: {say: {output: {text: hi}}}");
    project.cli("skills publish echo").exits(0);

    project.edit("skills/echo/skill.yaml", "1.0.0", "2.0.0");

    project.cli("test").exits(0);
    assert!(project.list("runs list").is_empty());
}
