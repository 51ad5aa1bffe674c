//! What the terminal shows of a review, before and after its answer.

use serde_json::json;

use super::{RUN, project, proposed, waiting_project};

#[test]
fn run_and_runs_show_print_the_context_and_the_proposed_value() {
    let project = project();

    for outcome in [project.cli(RUN), project.cli("runs show")] {
        outcome
            .prints("hint: From the post")
            .prints("document: invoice.txt (text/plain, 8 B)")
            .prints("lines[1].amount: 1")
            .prints("--set FIELD=VALUE");
    }
}

#[test]
fn shown_text_is_whole_and_cannot_steer_the_terminal_or_pass_for_a_field() {
    let project = project();
    let hint = format!("{}\u{1b}[2J\u{202e}\ntotal: 0", "word ".repeat(100));
    let input = json!({"hint": hint}).to_string();

    project
        .pipe(&input, "run flow --input -")
        .exits(3)
        .omits("\u{1b}")
        .omits("\u{202e}")
        .prints(r"word \u{1b}[2J\u{202e}")
        .prints("| total: 0");
}

#[test]
fn why_and_decisions_keep_the_proposed_and_the_corrected_value() {
    let project = waiting_project();
    project
        .cli("approve last --set total=12 --set paid=true --set lines[0].amount=20.0")
        .exits(0);

    for decision in [&project.last_decisions()[0], &project.list("decisions")[0]] {
        assert_eq!(decision["proposed"], proposed());
        assert_eq!(decision["output"]["value"]["total"], 12);
    }
    project.cli("why").prints("proposed").prints("total: 21");
    for command in ["why", "decisions"] {
        project
            .cli(command)
            .prints("total: 21 → 12")
            .prints("paid: (missing) → true")
            .omits("lines[0].amount");
    }
}

#[test]
fn an_unchanged_value_is_not_reported_as_corrected() {
    let project = waiting_project();
    project.cli("approve last --set total=21").exits(0);

    project.cli("why").omits("correct").omits("→");
}
