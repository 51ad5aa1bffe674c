//! A store that is full, read-only, damaged, newer or old.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::serving::Served;
use crate::support::{Outcome, Project, finish};

const STORE: &str = ".stipule/store.db";
const FLOW: &str = "steps: {a: {skill: echo, with: {text: '${{ input.text }}'}}, b: {approval: Go?, when: input.text == 'wait'}}";

fn lines(count: usize) -> String {
    (0..count)
        .map(|number| format!("{}\n", json!({"text": format!("{number:2000}")})))
        .collect()
}

fn count(project: &Project, options: &str) -> usize {
    project
        .json(&format!("runs list {options}"))
        .as_array()
        .unwrap()
        .len()
}

fn shell(project: &Project, script: &str, input: &str) -> Outcome {
    finish(
        project
            .program("sh")
            .args(["-c", script, env!("CARGO_BIN_EXE_stipule")]),
        input,
    )
}

#[test]
fn a_store_that_cannot_grow_stops_a_batch_and_keeps_all_that_was_printed() {
    let (project, batch) = (
        Project::with(FLOW),
        "run flow --batch - --idempotency-key k",
    );
    let cramped = shell(
        &project,
        &format!("trap '' XFSZ; ulimit -f 1000; exec $0 {batch}"),
        &lines(200),
    );
    let cramped = cramped.exits(1).tells("store.db").tells("make room");
    let printed = cramped.lines();
    assert!(
        (1..200).contains(&printed.len()) && count(&project, "--status succeeded") >= printed.len()
    );
    let all = project.pipe(&lines(200), batch).exits(0).lines();
    assert!(printed.iter().all(|run| all.contains(run)));
    assert_eq!(count(&project, ""), 200);
}

#[test]
fn a_read_only_store_says_so_and_nothing_runs() {
    let project = Project::with(FLOW);
    project.cli("run flow --set text=kept").exits(0);
    // Permissions do not hold root until it has given up the right to pass them.
    let is_root = project.root().metadata().unwrap().uid() == 0;
    let held = if is_root {
        "setpriv --bounding-set -dac_override"
    } else {
        ""
    };
    let script = format!(
        "chmod -R a-w .stipule; {held} $0 run flow --set text=new; status=$?; chmod -R u+w .stipule; exit $status"
    );
    shell(&project, &script, "")
        .exits(2)
        .tells("store.db")
        .tells("may write");
    assert_eq!((project.model.count("new"), count(&project, "")), (0, 1));
}

#[test]
fn a_volume_that_another_user_owns_works_and_the_stores_files_are_private() {
    const NOBODY: u32 = 65534;
    let project = Project::with(FLOW);
    let volume = project.root().join(".stipule");
    fs::create_dir(&volume).unwrap();
    fs::set_permissions(&volume, Permissions::from_mode(0o777)).unwrap();

    // Only root can make a folder for one user and run as another. Anybody else tests a volume of
    // their own.
    let is_root = volume.metadata().unwrap().uid() == 0;
    let binary = project.root().join("stipule");
    shell(
        &project,
        "{ ln $0 stipule || cp $0 stipule; } && chmod -R a+rX .",
        "",
    )
    .exits(0);
    let as_user = |arguments: &str| {
        let mut command = project.program(binary.to_str().unwrap());
        if is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        finish(command.args(arguments.split(' ')), "")
    };

    as_user("run flow --set text=first").exits(0);
    // What an administrator does in between leaves the store its user's.
    project.cli("runs prune --older-than 0s").exits(0);
    as_user("run flow --set text=wait").exits(3);
    as_user("approve last").exits(0);
    as_user("runs prune --older-than 1h").exits(0);

    // The write-ahead log exists only while the store is open.
    let server = Served::new(&project, "");
    server.run("flow", "served");
    assert!(volume.join("store.db-wal").exists());
    for entry in fs::read_dir(&volume).unwrap().map(Result::unwrap) {
        assert_eq!(
            entry.metadata().unwrap().mode() & 0o077,
            0,
            "{:?}",
            entry.path()
        );
    }
    assert_eq!(
        volume.metadata().unwrap().mode() & 0o777,
        if is_root { 0o777 } else { 0o700 }
    );
}

#[test]
fn a_damaged_or_newer_store_is_named_and_left_as_it_is() {
    let project = Project::with(FLOW);
    project.pipe(&lines(20), "run flow --batch -").exits(0);
    let whole = fs::read(project.root().join(STORE)).unwrap();
    let spoiled = |range: std::ops::Range<usize>| {
        [
            &whole[..range.start],
            &vec![7; range.len()],
            &whole[range.end..],
        ]
        .concat()
    };
    let damages = [
        (spoiled(0..16), "backup"),
        (spoiled(4096..whole.len()), "backup"),
        (spoiled(63..64), "upgrade stipule"),
    ];
    for (bytes, advice) in damages
        .into_iter()
        .chain([(whole[..whole.len() / 2].to_vec(), "backup")])
    {
        project.write(STORE, &bytes);
        for command in [
            "run flow --set text=new",
            "why",
            "runs list",
            "runs prune --older-than 0s",
        ] {
            project.cli(command).exits(2).tells(advice);
        }
        assert!(fs::read(project.root().join(STORE)).unwrap() == bytes);
    }
}

#[test]
fn pruning_frees_space_and_keeps_what_is_unfinished_published_or_counted() {
    let project = Project::with(FLOW);
    for version in ["1.0.0", "1.0.1"] {
        project.write(
            "skills/echo/skill.yaml",
            project
                .read("skills/echo/skill.yaml")
                .replace("1.0.0", version),
        );
        project.cli("skills publish echo").exits(0);
    }
    project
        .cli("rollout start echo@1.0.1 --stages shadow --skip-eval")
        .exits(0);
    project.pipe(&lines(200), "run flow --batch -").exits(0);
    project.cli("feedback last a right=1").exits(0);
    let waiting = project
        .cli("run flow --set text=wait --json")
        .exits(3)
        .json()["id"]
        .take();
    let (size, before) = (
        || project.root().join(STORE).metadata().unwrap().len(),
        project.json("rollout status echo"),
    );
    let full = size();
    assert_eq!(project.json("runs prune --older-than 1h")["runs"], 0);
    assert_eq!(project.json("runs prune --older-than 0s")["runs"], 200);
    assert!(size() < full / 8, "{} of {full}", size());
    assert_eq!(
        (project.json("rollout status echo"), count(&project, "")),
        (before, 1)
    );
    assert_eq!(
        project
            .json("decisions --skill echo")
            .as_array()
            .unwrap()
            .len(),
        2
    );
    fs::remove_dir_all(project.root().join("skills")).unwrap();
    assert_eq!(project.json("approve last")["id"], waiting);
    project
        .cli("run flow --set text=new --use echo@1.0.1")
        .exits(0);
    project.cli("doctor").tells("it is whole");
}

fn state_holds(project: &Project, text: &str) -> bool {
    project
        .program("grep")
        .args(["-rqaF", text, ".stipule"])
        .status()
        .unwrap()
        .success()
}

#[test]
fn pruned_text_is_gone_from_the_files_while_a_server_has_them_open() {
    let project = Project::with(&FLOW.replace("skill: echo,", "skill: echo, cache: 1h,"));
    let server = Served::new(&project, "");
    let run = server.run("flow", "dana@example.com");
    let waiting = server.run("flow", "wait");
    assert!(state_holds(&project, "dana@example.com"));

    assert_eq!(project.json("runs prune --older-than 0s")["runs"], 1);
    assert!(!state_holds(&project, "dana@example.com"));
    server.get(&run).is(404);
    server
        .post(&format!("{waiting}/approve?wait=true"), json!({}))
        .is(200);
}

#[test]
fn pruned_text_is_gone_from_a_released_store() {
    let project = Project::with(FLOW);
    project.write(STORE, include_bytes!("../stores/format-3.db"));
    let ended = project.json("runs list")[2]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let text = project.json(&format!("runs show {ended}"))["input"].to_string();
    assert!(state_holds(&project, &text));

    assert_eq!(project.json("runs prune --older-than 0s")["runs"], 2);
    assert!(!state_holds(&project, &text));
    assert!(!state_holds(&project, &ended));
    project.cli("doctor").tells("it is whole");
}

#[test]
fn a_fork_of_a_fork_does_not_take_a_pruned_run_for_harmless() {
    let project = Project::with(FLOW);
    project.cli("run flow --set text=wait").exits(3);
    project.cli("runs cancel last");
    project.cli("runs fork last --from b").exits(3);
    project
        .cli("runs prune --older-than 0s")
        .tells("Deleted 1 run");
    project
        .cli("runs fork last --from a")
        .exits(2)
        .tells("which has been pruned");
}

#[test]
fn eight_processes_share_a_new_store() {
    let project = Project::with(FLOW);
    project.write("lines.jsonl", lines(40));
    std::thread::scope(|all| {
        (0..8).for_each(|_| _ = all.spawn(|| project.cli("run flow --batch lines.jsonl").exits(0)))
    });
    assert_eq!(count(&project, "--status succeeded"), 320);
}

#[test]
#[cfg(not(feature = "cluster"))]
fn a_cluster_configuration_says_how_to_build_it_in() {
    let project = Project::with("steps: {a: {value: 1}}");
    project.configure("store: {postgres: {url_env: DATABASE_URL}}\nengine: {temporal: {address: '127.0.0.1:7233'}}");
    for command in ["run flow", "runs list", "worker", "serve --port 0"] {
        project.cli(command).exits(2).tells("--features cluster");
    }
    assert!(!project.root().join(".stipule").exists());
}

/// `tests/stores` has one for each released format, all made from the same work. They are never
/// made anew.
#[test]
fn a_released_store_opens_whole_and_its_runs_go_on() {
    let project = Project::empty();
    project.configure("capabilities: {pay: {risk: write, command: [cat]}}\npolicy: [{allow: pay, approval: true}]");
    project.write(STORE, include_bytes!("../stores/format-3.db"));

    let statuses: Vec<_> = project
        .json("runs list")
        .as_array()
        .unwrap()
        .iter()
        .map(|run| run["status"].clone())
        .collect();
    assert_eq!(statuses, ["waiting", "cancelled", "succeeded"]);
    let decisions = project.json("decisions --skill echo@1.0.0");
    assert_eq!(
        (
            decisions.as_array().unwrap().len(),
            &decisions[0]["feedback"][0]["value"]
        ),
        (3, &json!(0.5))
    );
    assert_eq!(
        project.json("rollout status echo")["samples"],
        json!({"stable": 3, "candidate": 3})
    );
    assert_eq!(
        project.json("approve last")["output"],
        json!({"text": "third"})
    );
}

#[test]
fn a_secret_that_is_written_into_the_configuration_is_not_repeated() {
    let project = Project::with(FLOW);
    for written in [
        "store: {postgres: {url: 'postgres://me:hunter2@db.example/x'}}",
        "store: {postgres: 'postgres://me:hunter2@db.example/x'}",
        "store:\n  postgres:\n    url_env: postgres://me:hunter2@db.example/x",
        "engine: {temporal: {address: 'a:1', api_key: hunter2}}",
        "server:\n  tokens:\n    - principal: a\n      token: hunter2",
    ] {
        project.configure(written);
        let told = project.cli("check --json").exits(2).tells("stipule.yaml");
        assert!(
            !(told.out + &told.err + &project.cli("check").err).contains("hunter2"),
            "{written}"
        );
    }
}
