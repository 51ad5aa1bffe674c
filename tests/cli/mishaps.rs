//! What users are told when an event, a queue or a correction does not go as they meant it to.

use indoc::indoc;
use serde_json::json;

use crate::support::{Project, eventually, pluck, string, user};
use crate::waking::{AWAIT_REPLY, reply, run_until, show};

fn project() -> Project {
    Project::with_workflow(AWAIT_REPLY)
}

/// Replaces an early event that does not fit, and follows it into `why` and past a fork.
pub(crate) fn replace_unfit_event(project: &Project) {
    let gate = "  ok: {approval: Ask?}\n  reply:\n    needs: [ok]\n";
    project.write_workflow("flow", &AWAIT_REPLY.replace("  reply:\n", gate));
    let run = run_until(project, "U-1", "waiting");
    let send = |data| {
        project.cli(&format!(
            "events send replied --key U-1 --id m --data {data}"
        ))
    };
    send("7").exits(0);
    project.cli(&format!("approve {run}")).exits(3);

    eventually(|| show(project, &run)["waiting"][0]["passed_over"][0]["id"] == "m");
    let shown = project.cli(&format!("runs show {run}"));
    shown.prints("passed over the event").prints("object");
    send("7").exits(0).prints("was sent before");
    send("8").exits(2).prints("does not match");

    reply(project, "U-1", "yes", "--id m").exits(0);
    assert_eq!(show(project, &run)["output"], "yes");
    reply(project, "U-1", "yes", "--id m").prints("was sent before");
    send("7").exits(0).prints("was sent before");

    project
        .cli(&format!("why {run}"))
        .prints("reply took the event `replied` with the key `U-1`")
        .prints("(ID `m`)");
    let why = project.json(&format!("why {run}"));
    assert_eq!(why["waits"][0]["taken"]["sender"], user());

    project
        .cli(&format!("runs fork {run} --from reply"))
        .exits(3);
    let events = project.list("events list --key U-1");
    assert_eq!(pluck(&events, "/taken_by"), [json!([run])]);
}

/// Sends keys that are the awaited numbers in other spellings.
pub(crate) fn miss_narrowly(project: &Project) {
    project.write_workflow("flow", AWAIT_REPLY);
    for (awaited, sent) in [("12.5", "12.50"), ("1.10", "1.1"), ("007", "7")] {
        let input = json!({"text": awaited}).to_string();
        project.pipe(&input, "run flow --input -").exits(3);
        reply(project, sent, "yes", "")
            .exits(0)
            .prints(&format!("waits for the key `{awaited}`"));
    }
    reply(project, "70", "yes", "")
        .exits(0)
        .omits("waits for the key");
}

/// Resumes a failed run that had received an event which the next run has taken since.
pub(crate) fn resume_behind_a_taker(project: &Project) {
    let workflow = indoc! {"
        concurrency: {key: all}
        steps:
          start: {approval: Start?}
          first: {wait: {event: replied, key: Q}, timeout: 1h, needs: [start]}
          gate: {approval: Go on?, needs: [first]}
          second: {wait: {event: replied, key: Q}, timeout: 1h, needs: [gate]}
        output: ${{ steps.second.output }}
    "};
    project.write_workflow("flow", workflow);
    let failed = run_until(project, "a", "waiting");
    let next = run_until(project, "b", "queued");
    for answer in ["one", "two", "three"] {
        reply(project, "Q", answer, "").exits(0);
    }
    project.cli(&format!("approve {failed}")).exits(3);
    let rejected = project.cli(&format!("reject {failed}")).exits(1);
    rejected.prints(&format!("runs resume {next}"));

    project.cli(&format!("runs resume {next}")).exits(3);
    project.cli(&format!("approve {next}")).exits(3);
    let taken = &show(project, &next)["steps"]["first"]["output"];
    assert_eq!(taken["answer"], "two");
    project.cli(&format!("runs cancel {next}")).exits(1);

    project.cli(&format!("runs resume {failed}")).exits(3);
    project.cli(&format!("approve {failed}")).exits(0);
    assert_eq!(show(project, &failed)["output"]["answer"], "three");
}

#[test]
fn an_unfit_early_event_is_shown_and_can_be_replaced() {
    replace_unfit_event(&project());
}

#[test]
fn a_key_in_another_spelling_is_pointed_out() {
    miss_narrowly(&project());
}

#[test]
fn a_resumed_run_leaves_out_what_its_queue_has_taken() {
    resume_behind_a_taker(&project());
}

#[test]
fn why_says_that_a_wait_has_timed_out() {
    let project = Project::with_workflow(&AWAIT_REPLY.replace("1h", "1ms"));
    project.cli("run flow --set text=T-1");
    eventually(|| project.cli("runs resume last --json").json()["status"] == "failed");
    project.cli("why").prints("reply timed out at");
}

#[test]
fn a_queued_run_names_the_holder_that_has_lost_its_process() {
    let project = Project::with_workflow("concurrency: {key: all}\nsteps: {pause: {sleep: 2s}}");
    let process = project.spawn("run flow");
    eventually(|| !project.list("runs list --status waiting").is_empty());
    process.signal("KILL");

    let holder = show(&project, "last");
    project
        .cli("run flow")
        .exits(3)
        .prints(&format!("runs resume {}", string(&holder["id"])));
}

#[test]
fn check_explains_mixing_up_wait_and_sleep() {
    let project = Project::with_workflow(indoc! {"
        steps:
          a: {sleep: 2h, timeout: 1s}
          b: {wait: 5m}
          c: {sleep: {until: tomorrow}}
    "});
    project
        .cli("check")
        .prints("a `sleep` step takes no `timeout`")
        .prints("write `sleep: 5m`")
        .prints("`until` takes a time or an expression, not `tomorrow`")
        .omits("needs a `timeout`");
}

const REVIEW: &str = indoc! {"
    steps:
      read: {value: {total: 20.0}}
      review:
        approval: Pay?
        on_error: continue
        edit:
          value: ${{ steps.read.output }}
          schema: {type: object, required: [total], properties: {total: {type: number}}}
"};

#[test]
fn check_refuses_a_read_that_ignores_a_correction() {
    let check = |rest: &str| Project::with_workflow(&format!("{REVIEW}{rest}\n")).cli("check");
    for wrong in [
        "  pay: {value: '${{ steps.read.output.total }}', needs: [review]}",
        "  a: {value: 1, needs: [review]}\n  b: {value: '${{ steps.read.output.total }}', needs: [a]}",
        "output: ${{ steps.read.output.total }}",
    ] {
        check(wrong)
            .exits(2)
            .prints("read `steps.review.output.value.total` instead");
    }
    for right in [
        "  early: {value: '${{ steps.read.output.total }}'}",
        "  log: {value: '${{ steps.read.output }}', when: steps.review.status == 'failed'}",
        "output: ${{ steps.read.output == steps.review.output.value }}",
    ] {
        check(right).exits(0);
    }
}

#[test]
fn a_number_in_another_spelling_is_no_correction() {
    let project = Project::with_workflow(REVIEW);
    project.cli("run flow").exits(3);
    project.cli("approve last --set total=20").exits(0);
    project.cli("why").prints("approved it").omits("corrected");
}
