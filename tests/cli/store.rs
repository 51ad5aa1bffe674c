//! A store that is full, read-only, damaged, newer or old.

use std::fs::{self, Permissions};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;

use indoc::indoc;
use serde_json::json;

use crate::serving::ApiServer;
use crate::support::{
    BINARY, Outcome, Project, assert_lacks, batch_input, pluck, race, run_to_end, string,
};

const STORE: &str = ".stipule/store.db";

/// `tests/stores` has a store of each released format, all made from the same work. They are never
/// made anew.
const RELEASED_STORE: &[u8] = include_bytes!("../stores/format-3.db");

const FLOW: &str = indoc! {"
    steps:
      a: {skill: echo, with: {text: '${{ input.text }}'}}
      b: {approval: Go?, when: input.text == 'wait'}
"};

/// Returns a batch of distinct inputs of 2 kB each.
fn large_batch(runs: usize) -> String {
    batch_input((0..runs).map(|number| format!("{number:2000}")))
}

fn count_runs(project: &Project, options: &str) -> usize {
    project.list(&format!("runs list {options}")).len()
}

/// Runs a shell script in which `$0` is the binary.
fn shell(project: &Project, script: &str, input: &str) -> Outcome {
    run_to_end(project.program("sh").args(["-c", script, BINARY]), input)
}

fn store_size(project: &Project) -> u64 {
    project.root().join(STORE).metadata().unwrap().len()
}

fn permissions(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o777
}

/// Returns whether any of the store's files has this text in it.
fn files_hold(project: &Project, text: &str) -> bool {
    let mut grep = project.program("grep");
    grep.args(["-rqaF", text, ".stipule"]);
    grep.status().unwrap().success()
}

fn overwritten(bytes: &[u8], range: Range<usize>) -> Vec<u8> {
    let mut damaged = bytes.to_vec();
    damaged[range].fill(7);
    damaged
}

#[test]
fn a_store_that_cannot_grow_stops_a_batch_and_keeps_all_that_was_printed() {
    let project = Project::with_workflow(FLOW);
    let batch = "run flow --batch - --idempotency-key k";
    let with_size_limit = format!("trap '' XFSZ; ulimit -f 1000; exec $0 {batch}");

    let stopped = shell(&project, &with_size_limit, &large_batch(200));

    let printed = stopped
        .exits(1)
        .prints("store.db")
        .prints("free some space")
        .json_lines();
    assert!((1..200).contains(&printed.len()));
    assert!(count_runs(&project, "--status succeeded") >= printed.len());

    let all = project.pipe(&large_batch(200), batch).exits(0).json_lines();
    assert!(printed.iter().all(|run| all.contains(run)));
    assert_eq!(count_runs(&project, ""), 200);
}

#[test]
fn a_read_only_store_says_so_and_nothing_runs() {
    let project = Project::with_workflow(FLOW);
    project.cli("run flow --set text=kept").exits(0);
    // Permissions do not bind root until it has given up the right to override them.
    let is_root = project.root().metadata().unwrap().uid() == 0;
    let unprivileged = if is_root {
        "setpriv --bounding-set -dac_override"
    } else {
        ""
    };
    let script = format!(
        "chmod -R a-w .stipule
         {unprivileged} $0 run flow --set text=new
         status=$?
         chmod -R u+w .stipule
         exit $status"
    );

    let outcome = shell(&project, &script, "");

    outcome
        .exits(2)
        .prints("store.db")
        .prints("has permission to write");
    assert_eq!(project.model.count("new"), 0);
    assert_eq!(count_runs(&project, ""), 1);
}

#[test]
fn a_volume_that_another_user_owns_works_and_the_stores_files_are_private() {
    const NOBODY: u32 = 65534;
    let project = Project::with_workflow(FLOW);
    let volume = project.root().join(".stipule");
    fs::create_dir(&volume).unwrap();
    fs::set_permissions(&volume, Permissions::from_mode(0o777)).unwrap();

    // Only root can make a folder for one user and run as another. Anybody else tests a volume of
    // their own.
    let is_root = volume.metadata().unwrap().uid() == 0;
    let binary = project.root().join("stipule");
    let share_binary = "{ ln $0 stipule || cp $0 stipule; } && chmod -R a+rX .";
    shell(&project, share_binary, "").exits(0);
    let as_user = |arguments: &str| {
        let mut command = project.program(binary.to_str().unwrap());
        if is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        run_to_end(command.args(arguments.split(' ')), "")
    };

    as_user("run flow --set text=first").exits(0);
    // What an administrator does in between leaves the store its user's.
    project.cli("runs prune --older-than 0s").exits(0);
    as_user("run flow --set text=wait").exits(3);
    as_user("approve last").exits(0);
    as_user("runs prune --older-than 1h").exits(0);

    // The write-ahead log exists only while the store is open.
    let server = ApiServer::new(&project, "");
    server.run("flow", "served");
    assert!(volume.join("store.db-wal").exists());
    for entry in fs::read_dir(&volume).unwrap() {
        let path = entry.unwrap().path();
        assert_eq!(permissions(&path) & 0o077, 0, "{path:?}");
    }
    let expected = if is_root { 0o777 } else { 0o700 };
    assert_eq!(permissions(&volume), expected);
}

#[test]
fn a_damaged_or_newer_store_is_named_and_left_as_it_is() {
    let project = Project::with_workflow(FLOW);
    project
        .pipe(&large_batch(20), "run flow --batch -")
        .exits(0);
    let whole = fs::read(project.root().join(STORE)).unwrap();

    let bad_header = overwritten(&whole, 0..16);
    let bad_pages = overwritten(&whole, 4096..whole.len());
    let newer_format = overwritten(&whole, 63..64);
    let truncated = whole[..whole.len() / 2].to_vec();
    for (bytes, advice) in [
        (bad_header, "backup"),
        (bad_pages, "backup"),
        (newer_format, "upgrade stipule"),
        (truncated, "backup"),
    ] {
        project.write(STORE, &bytes);
        for command in [
            "run flow --set text=new",
            "why",
            "runs list",
            "runs prune --older-than 0s",
        ] {
            project.cli(command).exits(2).prints(advice);
        }
        assert!(fs::read(project.root().join(STORE)).unwrap() == bytes);
    }
}

#[test]
fn pruning_frees_space_and_keeps_what_is_unfinished_published_or_counted() {
    let project = Project::with_workflow(FLOW);
    project.cli("skills publish echo").exits(0);
    project.edit("skills/echo/skill.yaml", "1.0.0", "1.0.1");
    project.cli("skills publish echo").exits(0);
    let start_rollout = "rollout start echo@1.0.1 --stages shadow --skip-eval";
    project.cli(start_rollout).exits(0);
    project
        .pipe(&large_batch(200), "run flow --batch -")
        .exits(0);
    project.cli("feedback last a right=1").exits(0);
    let waiting = project
        .cli("run flow --set text=wait --json")
        .exits(3)
        .json();
    let rollout = project.json("rollout status echo");
    let full_size = store_size(&project);

    assert_eq!(project.json("runs prune --older-than 1h")["runs"], 0);
    assert_eq!(project.json("runs prune --older-than 0s")["runs"], 200);

    let size = store_size(&project);
    assert!(size < full_size / 8, "{size} of {full_size}");
    assert_eq!(project.json("rollout status echo"), rollout);
    assert_eq!(count_runs(&project, ""), 1);
    assert_eq!(project.list("decisions --skill echo").len(), 2);

    project.remove("skills");
    assert_eq!(project.json("approve last")["id"], waiting["id"]);
    let use_published = "run flow --set text=new --use echo@1.0.1";
    project.cli(use_published).exits(0);
    project.cli("doctor").prints("it is intact");
}

#[test]
fn pruned_text_is_gone_from_the_files_while_a_server_has_them_open() {
    let project = Project::with_workflow(&FLOW.replace("skill: echo,", "skill: echo, cache: 1h,"));
    let server = ApiServer::new(&project, "");
    let run = server.run("flow", "dana@example.com");
    let waiting = server.run("flow", "wait");
    assert!(files_hold(&project, "dana@example.com"));

    assert_eq!(project.json("runs prune --older-than 0s")["runs"], 1);

    assert!(!files_hold(&project, "dana@example.com"));
    server.get(&run).expect_status(404);
    let approve = format!("{waiting}/approve?wait=true");
    server.post(&approve, json!({})).expect_status(200);
}

#[test]
fn pruned_text_is_gone_from_a_released_store() {
    let project = Project::with_workflow(FLOW);
    project.write(STORE, RELEASED_STORE);
    let runs = project.list("runs list");
    let oldest = string(&runs[2]["id"]);
    let input = project.json(&format!("runs show {oldest}"))["input"].to_string();
    assert!(files_hold(&project, &input));

    assert_eq!(project.json("runs prune --older-than 0s")["runs"], 2);

    assert!(!files_hold(&project, &input));
    assert!(!files_hold(&project, oldest));
    project.cli("doctor").prints("it is intact");
}

#[test]
fn a_fork_of_a_fork_does_not_take_a_pruned_run_for_harmless() {
    let project = Project::with_workflow(FLOW);
    project.cli("run flow --set text=wait").exits(3);
    project.cli("runs cancel last");
    project.cli("runs fork last --from b").exits(3);
    let pruned = project.cli("runs prune --older-than 0s");
    pruned.prints("Deleted 1 run");

    let forked = project.cli("runs fork last --from a");

    forked.exits(2).prints("which has been pruned");
}

#[test]
fn eight_processes_share_a_new_store() {
    let project = Project::with_workflow(FLOW);
    project.write("lines.jsonl", large_batch(40));

    race(8, || project.cli("run flow --batch lines.jsonl").exits(0));

    assert_eq!(count_runs(&project, "--status succeeded"), 320);
}

#[test]
#[cfg(not(feature = "cluster"))]
fn a_cluster_configuration_says_how_to_build_it_in() {
    let project = Project::with_workflow("steps: {a: {value: 1}}");
    project.configure(indoc! {"
        store: {postgres: {url_env: DATABASE_URL}}
        engine: {temporal: {address: '127.0.0.1:7233'}}
    "});

    for command in ["run flow", "runs list", "worker", "serve --port 0"] {
        project.cli(command).exits(2).prints("--features cluster");
    }
    assert!(!project.exists(".stipule"));
}

/// The project has no workflows and no skills on disk, so everything comes from the store.
fn released_project() -> Project {
    let project = Project::empty();
    project.configure(indoc! {"
        capabilities: {pay: {risk: write, command: [cat]}}
        policy: [{allow: pay, approval: true}]
    "});
    project.write(STORE, RELEASED_STORE);
    project
}

#[test]
fn a_released_store_opens_whole_and_its_runs_go_on() {
    let project = released_project();

    let statuses = pluck(&project.list("runs list"), "/status");
    assert_eq!(statuses, ["waiting", "cancelled", "succeeded"]);

    let decisions = project.list("decisions --skill echo@1.0.0");
    assert_eq!(decisions.len(), 3);
    assert_eq!(decisions[0]["feedback"][0]["value"], 0.5);

    let rollout = project.json("rollout status echo");
    assert_eq!(rollout["samples"], json!({"stable": 3, "candidate": 3}));

    let approved = project.json("approve last");
    assert_eq!(approved["output"], json!({"text": "third"}));
}

#[test]
fn a_released_store_that_many_open_at_once_keeps_what_its_runs_need_through_a_prune() {
    let project = released_project();

    let counts = race(8, || count_runs(&project, ""));
    assert_eq!(counts, [3; 8]);
    assert_eq!(project.json("runs prune --older-than 0s")["runs"], 2);

    assert_eq!(project.list("decisions --skill echo").len(), 2);
    let approved = project.json("approve last");
    assert_eq!(approved["output"], json!({"text": "third"}));
}

#[test]
fn a_secret_that_is_written_into_the_configuration_is_not_repeated() {
    let project = Project::with_workflow(FLOW);
    for settings in [
        "store: {postgres: {url: 'postgres://me:hunter2@db.example/x'}}",
        "store: {postgres: 'postgres://me:hunter2@db.example/x'}",
        "store:\n  postgres:\n    url_env: postgres://me:hunter2@db.example/x",
        "engine: {temporal: {address: 'a:1', api_key: hunter2}}",
        "server:\n  tokens:\n    - principal: a\n      token: hunter2",
    ] {
        project.configure(settings);

        let as_json = project.cli("check --json").exits(2).prints("stipule.yaml");
        let as_text = project.cli("check");

        assert_lacks(&as_json.stdout, "hunter2");
        assert_lacks(&as_json.stderr, "hunter2");
        assert_lacks(&as_text.stderr, "hunter2");
    }
}
