//! A reviewer's answer to an approval with `edit`, as feedback on the decisions behind the value.

use std::sync::Mutex;

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use super::{INVOICE_SCHEMA, feedback_on, project, read_invoice, verdict};
use crate::support::{Project, no_reply, race, string, user};

/// The steps `a` and `b`, which read an invoice of Acme and one of Bolt.
const TWO_READS: &str = indoc! {"
    steps:
      a: {skill: echo, with: {text: Acme}}
      b: {skill: echo, with: {text: Bolt}}
"};

/// Starts a workflow that ends in the approval `ok` of this value, and leaves it waiting there.
fn waiting(steps: &str, value: &str, schema: &str) -> Project {
    let review = format!("  ok: {{approval: Check, edit: {{value: {value}, schema: {schema}}}}}");
    let project = project(&format!("{steps}{review}"));
    project.cli("run flow").exits(3);
    project
}

fn confirmed() -> Value {
    json!([1.0, null])
}

fn corrected(expect: Value) -> Value {
    json!([0.0, expect])
}

#[test]
fn an_edit_corrects_the_decision_and_a_plain_approval_confirms_it() {
    let project = waiting(TWO_READS, "'${{ steps.a.output }}'", INVOICE_SCHEMA);

    project
        .cli("approve last --set total=12 --set zip=01067 --note smudged --as boss")
        .exits(0);

    assert_eq!(
        verdict(&project, "a"),
        corrected(json!({"total": 12, "zip": "01067"}))
    );
    assert_eq!(verdict(&project, "b"), Value::Null);
    let feedback = &feedback_on(&project, "last", "a")[0];
    assert_eq!(feedback["by"], user());
    assert_eq!(feedback["note"], "smudged");

    project.cli("run flow").exits(3);
    project.cli("approve last").exits(0);
    assert_eq!(verdict(&project, "a"), confirmed());

    project.cli("run flow").exits(3);
    project.cli("reject last").exits(1);
    assert_eq!(verdict(&project, "a"), Value::Null);
}

#[test]
fn an_answer_is_scored_although_the_project_has_lost_its_skill_and_its_model() {
    let project = waiting(TWO_READS, "'${{ steps.a.output }}'", INVOICE_SCHEMA);
    project.remove("skills");
    project.write("stipule.yaml", "models: {}");

    project.cli("approve last --set total=12");

    assert_eq!(verdict(&project, "a"), corrected(json!({"total": 12})));
}

#[test]
fn a_part_of_an_output_is_corrected_in_its_place() {
    let project = waiting(
        TWO_READS,
        "'${{ steps.a.output.lines[-1].amount | default(0) }}'",
        "{type: number}",
    );

    project.cli("approve last --value 2").exits(0);

    let lines = json!([{"item": "desk", "amount": 20}, {"item": "lamp", "amount": 2}]);
    assert_eq!(verdict(&project, "a"), corrected(json!({"lines": lines})));
}

#[test]
fn each_field_of_an_assembled_value_goes_to_the_decision_that_produced_it() {
    let value = "{from: '${{ steps.a.output.vendor }}', sum: '${{ steps.b.output.total }}', \
                 gross: '${{ steps.a.output.total * 2 }}', memo: none}";
    let project = waiting(TWO_READS, value, "{type: object}");

    project
        .cli(r#"approve last --value {"from":"Acme","sum":5,"gross":1,"memo":"x","more":1}"#)
        .exits(0);

    assert_eq!(verdict(&project, "a"), confirmed());
    assert_eq!(verdict(&project, "b"), corrected(json!({"total": 5})));
}

#[test]
fn a_value_is_followed_through_the_expressions_that_only_move_it() {
    let both = "[steps.a.output, steps.b.output]";
    for expression in [
        "steps.a.output.total if steps.a.output.vendor == 'Bolt' else steps.b.output.total".into(),
        "steps.a.output.zip | default(steps.b.output.total)".into(),
        "steps.a.output.zip or steps.b.output.total".into(),
        "(steps.a.output | merge(steps.b.output)).total".into(),
        "(steps.b.output | merge({'vendor': steps.a.output.total + 1})).total".into(),
        format!("{both} | map(attribute='total') | last"),
        format!("({both} | selectattr('vendor', 'eq', 'Bolt') | first).total"),
        format!("({both} | sort(attribute='vendor', reverse=true))[0].total"),
        format!("({both} | reverse)[:1][0].total"),
        "([steps.a.output.total] + [steps.b.output.total])[1]".to_owned(),
    ] {
        let project = waiting(TWO_READS, &format!("\"${{{{ {expression} }}}}\""), "true");

        project.cli_with_arg("approve last --value", "5").exits(0);

        assert_eq!(verdict(&project, "a"), Value::Null, "{expression}");
        assert_eq!(
            verdict(&project, "b"),
            corrected(json!({"total": 5})),
            "{expression}"
        );
    }
}

#[test]
fn a_field_that_the_skill_cannot_give_is_not_expected_of_it() {
    let schema = "{type: object, properties: {total: {type: number}, memo: {type: string}}}";
    let project = waiting(TWO_READS, "'${{ steps.a.output }}'", schema);
    project.cli("approve last --set memo=urgent").exits(0);
    assert_eq!(verdict(&project, "a"), confirmed());

    project.cli("run flow").exits(3);
    project.cli("approve last --set total=-5").exits(0);
    assert_eq!(verdict(&project, "a"), corrected(Value::Null));
}

const READ_THREE: &str = indoc! {"
    steps:
      read: {skill: echo, for_each: [Acme, Bolt, Cork], with: {text: '${{ item }}'}}
"};

#[test]
fn an_approval_in_a_loop_scores_the_decision_of_its_own_item() {
    let project = project(&formatdoc! {"
        {READ_THREE}
          ok:
            approval: Check
            for_each: ${{{{ steps.read.output[1:] }}}}
            edit: {{value: '${{{{ item }}}}', schema: {INVOICE_SCHEMA}}}
    "});
    project.cli("run flow").exits(3);

    project.cli("approve last ok[0] --set total=1").exits(3);
    project.cli("approve last ok[1]").exits(0);

    assert_eq!(verdict(&project, "read[0]"), Value::Null);
    assert_eq!(verdict(&project, "read[1]"), corrected(json!({"total": 1})));
    assert_eq!(verdict(&project, "read[2]"), confirmed());
}

#[test]
fn items_that_a_reviewer_only_moves_are_not_corrected() {
    let vendors = r#""${{ steps.read.output | map(attribute='vendor') | list }}""#;
    let project = waiting(READ_THREE, vendors, "{type: array}");

    project
        .cli(r#"approve last --value ["Cork","Acme"]"#)
        .exits(0);

    assert_eq!(verdict(&project, "read[0]"), confirmed());
    assert_eq!(verdict(&project, "read[1]"), corrected(Value::Null));
    assert_eq!(verdict(&project, "read[2]"), confirmed());
}

/// A workflow that has each line of one invoice approved by itself.
const LINE_BY_LINE: &str = indoc! {"
    steps:
      a: {skill: echo, with: {text: Acme}}
      ok:
        approval: Check
        for_each: ${{ steps.a.output.lines | default([]) }}
        edit: {value: '${{ item.amount | default(0) }}', schema: {type: number}}
"};

fn amounts(desk: u32, lamp: u32) -> Value {
    json!({"lines": [{"item": "desk", "amount": desk}, {"item": "lamp", "amount": lamp}]})
}

#[test]
fn approving_one_part_keeps_the_correction_of_another() {
    let project = project(LINE_BY_LINE);
    project.cli("run flow").exits(3);

    project.cli("approve last ok[0] --value 7").exits(3);
    project.cli("approve last ok[1]").exits(0);

    assert_eq!(verdict(&project, "a"), corrected(amounts(7, 1)));
}

#[test]
fn corrections_of_two_parts_at_once_both_count() {
    let project = project(LINE_BY_LINE);
    project.cli("run flow").exits(3);
    let answers = Mutex::new(vec!["ok[0] --value 7", "ok[1] --value 8"]);

    race(2, || {
        let answer = answers.lock().unwrap().pop().unwrap();
        project.cli(&format!("approve last {answer}"))
    });

    assert_eq!(verdict(&project, "a"), corrected(amounts(7, 8)));
}

#[test]
fn a_value_is_followed_into_and_out_of_child_workflows_and_rounds() {
    let project = project(indoc! {"
        steps:
          get: {workflow: reader, for_each: [Acme, Bolt], with: {name: '${{ item }}'}}
          pick: {value: {sum: '${{ steps.get.output[1].invoice.total }}'}}
          check: {workflow: checker, with: {amount: '${{ steps.pick.output.sum }}'}}
    "});
    let reader = indoc! {"
        steps:
          read:
            skill: echo
            with: {text: '${{ input.name }}'}
            repeat: {until: previous is not none, max: 2}
        output: {invoice: '${{ steps.read.output }}'}
    "};
    let checker = indoc! {"
        steps:
          ok: {approval: Check, edit: {value: '${{ input.amount }}', schema: {type: number}}}
    "};
    project.write_workflow("reader", reader);
    project.write_workflow("checker", checker);
    project.cli("run flow").exits(3);

    project.cli("approve last --value 4").exits(0);

    assert_eq!(
        verdict(&project, "get[1]/read#2"),
        corrected(json!({"total": 4}))
    );
    assert_eq!(project.list("decisions --where feedback").len(), 1);
}

#[test]
fn a_second_review_does_not_blame_the_decision_for_the_first_reviewers_value() {
    let first = formatdoc! {"
        {TWO_READS}
          first:
            approval: Check
            edit:
              value:
                x: ${{{{ steps.a.output.total }}}}
                y: ${{{{ steps.b.output.total }}}}
              schema: {{type: object}}
    "};
    let project = waiting(
        &first,
        "'${{ steps.first.output.value }}'",
        "{type: object}",
    );

    project
        .cli(r#"approve last --value {"x":1,"y":21}"#)
        .exits(3);
    project
        .cli(r#"approve last --value {"x":2,"y":3}"#)
        .exits(0);

    assert_eq!(verdict(&project, "a"), corrected(json!({"total": 1})));
    assert_eq!(verdict(&project, "b"), corrected(json!({"total": 3})));
}

#[test]
fn a_review_in_a_fork_scores_the_decision_that_the_fork_has_kept() {
    let project = waiting(TWO_READS, "'${{ steps.a.output }}'", INVOICE_SCHEMA);
    let parent = project.cli("reject last --json").exits(1).json();
    project.cli("runs fork last --from ok").exits(3);

    project.cli("approve last --set total=12").exits(0);

    let feedback = feedback_on(&project, string(&parent["id"]), "a");
    assert_eq!(feedback[0]["expect"], json!({"total": 12}));
}

#[test]
fn a_crash_after_the_answer_loses_neither_it_nor_its_score() {
    let steps =
        format!("{TWO_READS}  after: {{skill: echo, needs: [ok], with: {{text: later}}}}\n");
    let project = waiting(&steps, "'${{ steps.a.output }}'", INVOICE_SCHEMA);
    project.model.answer(|_| no_reply());

    let mut approving = project.start_until("approve last --set total=12", "later");
    approving.0.kill().unwrap();
    approving.0.wait().unwrap();
    project.model.answer(read_invoice);
    let run = project.json("runs resume last");

    assert_eq!(run["steps"]["ok"]["output"]["value"]["total"], 12);
    assert_eq!(feedback_on(&project, "last", "a").len(), 1);
    assert_eq!(verdict(&project, "a"), corrected(json!({"total": 12})));
}

#[test]
fn an_answer_that_awaits_its_review_or_was_rejected_gives_no_case() {
    let project = waiting(TWO_READS, "'${{ steps.a.output }}'", INVOICE_SCHEMA);
    let leaves_out_a = |reason: &str| {
        let result = project.json("eval add --where true --dry-run");
        assert_eq!(result["added"][0]["step"], "b");
        assert_eq!(result["left_out"][0]["step"], "a");
        assert_eq!(result["left_out"][0]["reason"], reason);
    };

    leaves_out_a("no reviewer has approved its answer yet");
    project.cli("reject last").exits(1);
    leaves_out_a("a reviewer has rejected its answer");

    project.cli("feedback last a correct=1").exits(0);
    assert_eq!(project.json("eval add last a")["basis"], "good_score");
}
