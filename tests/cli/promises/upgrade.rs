//! The promises hold for the writes that stipule 0.1.0 left unfinished.

use crate::support::Project;

/// The store has four runs, each of a workflow that calls `pay`:
///
/// - `forked` waits for an approval, and a fork of it has been approved and has paid;
/// - `failed` has failed, because the command exited with status 1;
/// - `doubted` has its write in doubt, after an approval that is for `lead`.
fn released_store() -> Project {
    let project = Project::empty();
    project.write(
        ".stipule/store.db",
        include_bytes!("../../stores/format-3-writes.db"),
    );
    project.write(
        "stipule.yaml",
        "capabilities: {pay: {risk: write, command: [tee, -a, paid]}}\npolicy: [{allow: pay}]",
    );
    project.write("paid", "");
    project
}

fn unfinished(project: &Project, workflow: &str) -> String {
    let runs = project.json("runs list");
    let mut runs = runs.as_array().unwrap().iter();
    let run = runs
        .find(|run| run["workflow"] == workflow && run["status"] != "succeeded")
        .unwrap();
    super::id(run).to_owned()
}

#[test]
fn a_run_finds_the_write_of_its_fork() {
    let project = released_store();
    project
        .cli(&format!("approve {}", unfinished(&project, "forked")))
        .exits(0);
    assert_eq!(project.read("paid"), "");
}

#[test]
fn a_command_that_failed_is_in_doubt_when_its_run_is_resumed() {
    let project = released_store();
    let run = unfinished(&project, "failed");
    project
        .cli(&format!("runs resume {run}"))
        .exits(3)
        .tells("exited with status 1");
    assert_eq!(project.read("paid"), "");

    project.cli(&format!("runs resolve {run} --retry")).exits(0);
    assert_eq!(project.read("paid").lines().count(), 1);
}

#[test]
fn a_write_in_doubt_is_for_the_approvers_before_it() {
    let project = released_store();
    let resolve = format!("runs resolve {} --retry", unfinished(&project, "doubted"));
    project
        .cli(&format!("{resolve} --as intern"))
        .exits(2)
        .tells("lead");
    project.cli(&format!("{resolve} --as lead")).exits(0);
}
