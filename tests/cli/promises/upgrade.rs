//! The promises hold for the writes that stipule 0.1.0 left unfinished.

use indoc::indoc;

use crate::support::Project;

/// This store has four runs, each of a workflow that calls `pay`:
///
/// - `forked` waits for an approval, and a fork of it has been approved and has paid;
/// - `failed` has failed, because the command exited with status 1;
/// - `doubted` has its write in doubt, after an approval that is for `lead`.
const RELEASED_STORE: &[u8] = include_bytes!("../../stores/format-3-writes.db");

const SETTINGS: &str = indoc! {"
    capabilities: {pay: {risk: write, command: [tee, -a, paid]}}
    policy: [{allow: pay}]
"};

fn released_project() -> Project {
    let project = Project::empty();
    project.write(".stipule/store.db", RELEASED_STORE);
    project.write("stipule.yaml", SETTINGS);
    project.write("paid", "");
    project
}

/// Returns the id of a workflow's run that has not succeeded.
fn unfinished_run(project: &Project, workflow: &str) -> String {
    let runs = project.list("runs list");
    let run = runs
        .iter()
        .find(|run| run["workflow"] == workflow && run["status"] != "succeeded");
    super::run_id(run.unwrap()).to_owned()
}

#[test]
fn a_run_finds_the_write_of_its_fork() {
    let project = released_project();
    let run = unfinished_run(&project, "forked");

    project.cli(&format!("approve {run}")).exits(0);

    assert_eq!(project.read("paid"), "");
}

#[test]
fn a_command_that_failed_is_in_doubt_when_its_run_is_resumed() {
    let project = released_project();
    let run = unfinished_run(&project, "failed");

    let resumed = project.cli(&format!("runs resume {run}"));
    resumed.exits(3).prints("exited with status 1");
    assert_eq!(project.read("paid"), "");

    project.cli(&format!("runs resolve {run} --retry")).exits(0);
    assert_eq!(project.read("paid").lines().count(), 1);
}

#[test]
fn a_write_in_doubt_is_for_the_approvers_before_it() {
    let project = released_project();
    let run = unfinished_run(&project, "doubted");
    let resolve_as = |user: &str| project.cli(&format!("runs resolve {run} --retry --as {user}"));

    resolve_as("intern").exits(2).prints("lead");
    resolve_as("lead").exits(0);
}
