//! Notices: what they say, and how they get past receivers that fail.

use std::collections::HashSet;

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};
use wiremock::{Request, ResponseTemplate};

use super::signing::standard_signature;
use super::{NEW_SECRET, SECRET, assert_not_stored, project_with_secrets};
use crate::serving::{ApiServer, publish_two_versions};
use crate::support::{
    CONSTANT, ECHO_INPUT, Project, ScriptedServer, assert_contains, assert_lacks, batch_input,
    echo, eventually, in_sequence, mentions, no_reply, pluck, says, string, system_prompt,
};

/// A workflow that waits for an approval whose message has the input in it.
pub(crate) const GATED: &str = indoc! {"
    steps:
      ok:
        approval: Pay ${{ input.text }}?
"};
pub(crate) const ALL_KINDS: &str = "[approval, in_doubt, run_failed, run_succeeded, rollback]";

/// Starts a receiver that answers with this status.
pub(crate) fn receiver(status: u16) -> ScriptedServer {
    ScriptedServer::start(move |_| ResponseTemplate::new(status))
}

/// Returns the settings that send these kinds of notice to each receiver, as webhooks.
pub(crate) fn notify_settings(kinds: &str, receivers: &[&ScriptedServer]) -> String {
    let mut settings = "notify:\n".to_owned();
    for receiver in receivers {
        let url = receiver.url();
        settings += &formatdoc! {"
            - on: {kinds}
              webhook: {{url: '{url}/notice', secret: '${{{{ secrets.OUT }}}}'}}
        "};
    }
    settings
}

/// Waits until a receiver has got `count` requests, and returns their bodies.
#[track_caller]
pub(crate) fn wait_for(receiver: &ScriptedServer, count: usize) -> Vec<Value> {
    eventually(|| receiver.requests().len() >= count);
    receiver.requests()
}

/// Returns the different values of `webhook-id` that a receiver has got.
pub(crate) fn distinct_ids(receiver: &ScriptedServer) -> HashSet<String> {
    let requests = receiver.received();
    let ids = requests.iter().map(|request| header(request, "webhook-id"));
    ids.map(str::to_owned).collect()
}

/// Waits until every notice has been delivered.
#[track_caller]
pub(crate) fn wait_until_delivered(project: &Project) {
    eventually(|| project.list("notices list").is_empty());
}

fn project(workflow: &str, receiver: &ScriptedServer) -> Project {
    let project = project_with_secrets(workflow);
    project.configure(&notify_settings(ALL_KINDS, &[receiver]));
    project
}

fn header<'a>(request: &'a Request, name: &str) -> &'a str {
    request.headers[name].to_str().unwrap()
}

fn signature_by(secret: &str, request: &Request) -> String {
    let time = header(request, "webhook-timestamp").parse().unwrap();
    standard_signature(secret, header(request, "webhook-id"), time, &request.body)
}

/// Waits until `count` notices have failed, and returns them, newest first.
#[track_caller]
fn wait_for_failures(project: &Project, count: usize) -> Vec<Value> {
    eventually(|| {
        let errors = pluck(&project.list("notices list"), "/error");
        errors.len() == count && errors.iter().all(Value::is_string)
    });
    project.list("notices list")
}

#[test]
fn a_command_announces_an_approval_and_the_end_with_ids_and_a_link() {
    let receiver = receiver(204);
    let project = project_with_secrets(GATED);
    let server = "server: {public_url: 'https://flows.example.com/'}\n";
    project.configure(&(notify_settings(ALL_KINDS, &[&receiver]) + server));

    let run = project
        .cli("run flow --set text=Dana --json")
        .exits(3)
        .json();
    let notice = wait_for(&receiver, 1).remove(0);

    let link = format!("https://flows.example.com/#/runs/{}", string(&run["id"]));
    let data = json!({"run": run["id"], "workflow": "flow", "step": "ok", "link": link});
    let expected = json!({"type": "approval", "timestamp": notice["timestamp"], "data": data});
    assert_eq!(notice, expected);
    let request = &receiver.received()[0];
    assert_eq!(
        header(request, "webhook-signature"),
        signature_by(SECRET, request)
    );

    project.cli("approve last").exits(0);
    wait_until_delivered(&project);
    assert_eq!(
        pluck(&receiver.requests(), "/type"),
        ["approval", "run_succeeded"]
    );
}

#[test]
fn each_destination_gets_its_own_kinds_once() {
    let failures = receiver(200);
    let doubts = receiver(200);
    let bank = ScriptedServer::start(|_| ResponseTemplate::new(500));
    let project = project_with_secrets("steps: {pay: {call: pay}}");
    project.write_workflow(
        "fails",
        "steps: {a: {assert: input.text == 'x', message: Dana}}",
    );
    project.write_workflow("succeeds", CONSTANT);
    let url = bank.url();
    let mut settings = formatdoc! {"
        capabilities: {{pay: {{risk: write, http: {{url: '{url}'}}}}}}
        policy: [{{allow: pay}}]
    "};
    settings += &notify_settings("run_failed", &[&failures, &failures]);
    settings += &notify_settings("[in_doubt]", &[&doubts]).replace("notify:\n", "");
    project.configure(&settings);

    project.cli("run succeeds").exits(0);
    project.cli("run fails --set text=Dana").exits(1);
    project.cli("run flow").exits(3);
    wait_until_delivered(&project);

    assert_eq!(pluck(&failures.requests(), "/type"), ["run_failed"]);
    assert_eq!(failures.count("Dana"), 0);
    assert_eq!(pluck(&doubts.requests(), "/type"), ["in_doubt"]);
    assert_eq!(doubts.requests()[0]["data"]["step"], "pay");
}

#[test]
fn opening_the_link_decides_nothing() {
    let receiver = receiver(200);
    let project = project(GATED, &receiver);
    let server = ApiServer::new(&project, "");
    let run = server.run("flow", "Dana");

    let notice = wait_for(&receiver, 1).remove(0);
    let link = string(&notice["data"]["link"]);
    let path = link.strip_prefix(&server.url).unwrap();
    let page = server.get(path).expect_status(200);

    assert_contains(string(&page), "<html");
    assert_lacks(link, "token");
    assert_eq!(server.get(&run).expect_status(200)["status"], "waiting");
}

#[test]
fn a_retry_keeps_its_id_and_body_and_is_signed_again_with_each_key() {
    let statuses = [500, 200].map(ResponseTemplate::new);
    let receiver = ScriptedServer::start(in_sequence(statuses.to_vec()));
    let mut project = project(CONSTANT, &receiver);
    let both = "['${{ secrets.NEW }}', '${{ secrets.OUT }}']";
    project.edit("stipule.yaml", "'${{ secrets.OUT }}'", both);
    project.environment.push(("NEW", NEW_SECRET.to_owned()));
    let server = ApiServer::new(&project, "");

    server.run("flow", "a");
    wait_until_delivered(&project);

    let [first, second] = &receiver.received()[..] else {
        panic!("there should be two attempts");
    };
    assert_eq!(first.body, second.body);
    assert_eq!(header(first, "webhook-id"), header(second, "webhook-id"));
    assert!(header(first, "webhook-timestamp") < header(second, "webhook-timestamp"));
    let signatures = [NEW_SECRET, SECRET].map(|secret| signature_by(secret, second));
    assert_eq!(header(second, "webhook-signature"), signatures.join(" "));
}

#[test]
fn a_redirect_is_a_failure_that_notices_send_tries_again() {
    let elsewhere = receiver(200);
    let redirect = ResponseTemplate::new(307).insert_header("location", elsewhere.url());
    let receiver = ScriptedServer::start(move |_| redirect.clone());
    let project = project(CONSTANT, &receiver);

    project.cli("run flow").exits(0);
    wait_for_failures(&project, 1);
    project
        .cli("notices list")
        .exits(0)
        .prints("run_succeeded")
        .prints("redirects are not followed");
    project.cli("notices send").exits(1).prints("307");

    receiver.answer(|_| ResponseTemplate::new(200));
    project.cli("notices send").exits(0).prints("1 notice");
    project.cli("notices list").prints("no undelivered notices");
    assert!(elsewhere.requests().is_empty());
    assert_eq!(distinct_ids(&receiver).len(), 1);
}

#[test]
fn undelivered_notices_follow_a_corrected_url_and_go_to_no_other_entry() {
    let wrong = receiver(404);
    let other = receiver(200);
    let corrected = receiver(200);
    let project = project_with_secrets(CONSTANT);
    project.configure(&notify_settings(ALL_KINDS, &[&wrong, &other]));
    project.cli("run flow").exits(0);
    wait_for_failures(&project, 1);

    project.configure(&notify_settings(ALL_KINDS, &[&other]));
    let removed = project.cli("notices send");
    removed.exits(1).prints("does not have its `url`");

    project.configure(&notify_settings(ALL_KINDS, &[&other, &corrected]));
    project.cli("notices send").exits(0);

    assert_eq!(distinct_ids(&corrected), distinct_ids(&wrong));
    assert_eq!(other.requests().len(), 1);
}

#[test]
fn a_receiver_that_is_gone_gets_nothing_until_a_person_sends_again() {
    let receiver = receiver(410);
    let project = project(CONSTANT, &receiver);

    for count in [1, 2] {
        project.cli("run flow").exits(0);
        let notices = wait_for_failures(&project, count);
        assert_eq!(notices[0]["next_at"], Value::Null);
        assert_contains(string(&notices[0]["error"]), "410 Gone");
    }
    assert_eq!(receiver.requests().len(), 1);

    receiver.answer(|_| ResponseTemplate::new(200));
    assert_eq!(project.json("notices send")["delivered"], 2);
    project.cli("run flow").exits(0);
    wait_for(&receiver, 4);
}

#[test]
fn retry_after_holds_back_every_notice_to_that_receiver() {
    let busy = ResponseTemplate::new(429).insert_header("retry-after", "3000");
    let receiver = ScriptedServer::start(move |_| busy.clone());
    let project = project(CONSTANT, &receiver);
    project.cli("run flow").exits(0);
    wait_for_failures(&project, 1);

    project.cli("run flow").exits(0);
    project.cli("notices send --due").exits(1).prints("a pause");

    assert_eq!(receiver.requests().len(), 1);
    assert_eq!(pluck(&project.list("notices list"), "/attempts"), [0, 1]);
}

#[test]
fn a_silent_receiver_holds_up_no_run_and_no_other_receiver() {
    let silent = ScriptedServer::start(|_| no_reply());
    let alive = receiver(200);
    let project = project_with_secrets(CONSTANT);
    project.configure(&notify_settings(ALL_KINDS, &[&silent, &alive]));

    project.cli("run flow").exits(0);
    wait_for(&silent, 1);
    let server = ApiServer::new(&project, "");
    for _ in 0..20 {
        server.run("flow", "a");
    }
    wait_for(&alive, 21);

    // Waiting for the silent receiver would have taken a timeout for each notice.
    assert!(silent.requests().len() < 21);
    eventually(|| {
        project
            .cli("notices list")
            .stdout
            .contains("did not answer within 15s")
    });
    assert_eq!(alive.requests().len(), 21);
}

#[test]
fn a_notice_survives_a_kill_in_the_middle_of_its_attempt() {
    let receiver = ScriptedServer::start(|_| no_reply());
    let project = project(GATED, &receiver);
    let server = ApiServer::new(&project, "");
    server.run("flow", "a");
    wait_for(&receiver, 1);

    drop(server);
    receiver.answer(|_| ResponseTemplate::new(200));
    let _server = ApiServer::new(&project, "");
    wait_until_delivered(&project);

    assert_eq!(receiver.requests().len(), 2);
    assert_eq!(distinct_ids(&receiver).len(), 1);
}

#[test]
fn two_servers_send_each_notice_once() {
    let receiver = receiver(200);
    let project = project(CONSTANT, &receiver);
    let servers = [ApiServer::new(&project, ""), ApiServer::new(&project, "")];

    for index in 0..40 {
        servers[index % 2].run("flow", "a");
    }
    wait_until_delivered(&project);

    assert_eq!(receiver.requests().len(), 40);
    assert_eq!(distinct_ids(&receiver).len(), 40);
}

#[test]
fn a_server_takes_up_a_new_destination_without_a_restart() {
    let receiver = receiver(200);
    let project = project_with_secrets(CONSTANT);
    let server = ApiServer::new(&project, "");

    project.configure(&notify_settings(ALL_KINDS, &[&receiver]));

    eventually(|| {
        server.run("flow", "a");
        !receiver.requests().is_empty()
    });
}

#[test]
fn a_command_that_is_still_running_announces_an_approval() {
    let receiver = receiver(200);
    let workflow = format!("{GATED}  slow: {{skill: echo, with: {{text: hi}}}}\n");
    let project = project(&workflow, &receiver);
    project.model.answer(|_| no_reply());

    let _running = project.spawn("run flow --set text=a");

    assert_eq!(wait_for(&receiver, 1)[0]["type"], "approval");
}

#[test]
fn a_notice_waits_for_its_secret() {
    let receiver = receiver(200);
    let project = project(CONSTANT, &receiver);
    let unset = [("OUT", "")];

    project.cli_with_env("run flow", &unset).exits(0);
    project
        .cli_with_env("notices list", &unset)
        .prints("`OUT` is not set");
    assert!(receiver.requests().is_empty());

    assert_eq!(project.json("notices send")["delivered"], 1);
}

#[test]
fn slack_gets_a_sentence_and_its_url_stays_secret() {
    let slack = receiver(404);
    let mut project = Project::with_workflow(GATED);
    project.configure("notify: [{on: approval, slack: {url: '${{ secrets.SLACK_URL }}'}}]");
    let url = format!("{}/services/made-up-path", slack.url());
    project.environment.push(("SLACK_URL", url));

    let run = project
        .cli("run flow --set text=Dana --json")
        .exits(3)
        .json();
    wait_for_failures(&project, 1);

    let id = string(&run["id"]);
    let expected = format!(
        "Step `ok` of run `{id}` of `flow` waits for approval. \
         <http://127.0.0.1:7878/#/runs/{id}|Open>"
    );
    assert_eq!(slack.requests()[0]["text"], expected);
    for command in [
        "notices list",
        "notices list --json",
        "notices send",
        "doctor",
    ] {
        project
            .cli_with_env(command, &[("RUST_LOG", "trace")])
            .prints("slack SLACK_URL")
            .omits("made-up-path");
    }
    assert_not_stored(&project, "made-up-path");
}

/// Rolls one candidate back by a guard and then by hand, and asserts that each is announced.
pub(crate) fn assert_rollbacks_are_announced(project: &Project, receiver: &ScriptedServer) {
    let cases = "cases: [{input: {text: hi}, expect: {text: hi}}]";
    project.write("skills/echo/evals/cases.yaml", cases);
    publish_two_versions(project, "NEW");

    // The candidate passes its eval case, and fails on real traffic.
    project.model.answer(|request| {
        if system_prompt(request).contains("NEW") && mentions(request, "key ") {
            says("no JSON")
        } else {
            echo(request)
        }
    });

    let start = "rollout start echo@1.0.1 --stages 50 --min-samples 20";
    project.cli(start).exits(0);
    let inputs = batch_input((0..150).map(|key| format!("key {key}")));
    project.pipe(&inputs, "run flow --batch -");
    let by_guard = wait_for(receiver, 1).remove(0);
    assert_eq!(by_guard["type"], "rollback");
    assert_eq!(by_guard["data"]["candidate"], "1.0.1");
    assert_eq!(by_guard["data"]["stable"], "1.0.0");
    assert!(string(&by_guard["data"]["link"]).ends_with("/#/rollouts/echo"));

    // A mistake elsewhere in the file hides neither the rollback nor its notice.
    project.cli(&format!("{start} --force")).exits(0);
    project.edit("stipule.yaml", "retries: 0", "retries: never");
    project.cli("rollout rollback echo").exits(0);
    wait_until_delivered(project);
    assert_eq!(pluck(&receiver.requests(), "/data/rollout"), [1, 2]);
}

#[test]
fn a_rollback_is_announced_whether_a_guard_or_a_person_makes_it() {
    let receiver = receiver(200);
    let project = project_with_secrets(ECHO_INPUT);
    project.configure(&notify_settings("rollback", &[&receiver]));

    assert_rollbacks_are_announced(&project, &receiver);
}

#[test]
fn shadows_and_evals_cause_no_notices() {
    let receiver = receiver(204);
    let project = project(ECHO_INPUT, &receiver);
    project.write(
        "skills/echo/evals/cases.yaml",
        "cases: [{name: a, input: {text: a}, assert: output.text == 'a'}]",
    );
    publish_two_versions(&project, "Repeat the text.");
    project.cli("eval echo").exits(0);
    project.cli("rollout start echo@1.0.1 --skip-eval").exits(0);

    let run = project.json("run flow --set text=hi");

    let shadows = project.list("decisions --skill echo@1.0.1");
    assert_eq!(pluck(&shadows, "/arm"), ["shadow"]);
    wait_until_delivered(&project);
    assert_eq!(
        pluck(&receiver.requests(), "/data/run"),
        [run["id"].clone()]
    );
}
