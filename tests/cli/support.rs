//! What the end-to-end tests share: a scratch project, the binary, and a scripted model.
//!
//! A test makes a [`Project`], scripts the replies of its model, runs a command, and asserts on the
//! [`Outcome`]. Unless it is told otherwise, the model repeats the last message, so the skill
//! `echo` returns its input.

mod process;
mod project;
mod server;
mod values;

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use indoc::indoc;

pub(crate) use self::process::{Outcome, Running, run_to_end};
pub(crate) use self::project::{BINARY, Project};
pub(crate) use self::server::{
    ScriptedServer, calls, completion, echo, echo_except, in_sequence, last_message, mentions,
    no_reply, outputs_text, says, system_prompt,
};
pub(crate) use self::values::{array, assert_contains, assert_lacks, batch_input, pluck, string};

/// The input and output schema of the skill `echo`.
pub(crate) const TEXT_SCHEMA: &str =
    "{type: object, required: [text], properties: {text: {type: string}}}";

/// A workflow whose only step, `a`, echoes "hi". Keys that are appended with an indent of four
/// spaces belong to that step.
pub(crate) const ECHO_HI: &str = indoc! {"
    steps:
      a:
        skill: echo
        with: {text: hi}
"};

/// A workflow that echoes "hi" and returns the result.
pub(crate) const RETURN_HI: &str = indoc! {"
    steps:
      a:
        skill: echo
        with: {text: hi}
    output: ${{ steps.a.output }}
"};

/// A workflow whose only step, `a`, echoes the `text` of the input.
pub(crate) const ECHO_INPUT: &str = indoc! {"
    steps:
      a:
        skill: echo
        with:
          text: ${{ input.text }}
"};

/// The smallest valid workflow. It calls no model.
pub(crate) const CONSTANT: &str = indoc! {"
    steps:
      a: {value: 1}
"};

/// Waits until a condition holds, and fails after a minute.
#[track_caller]
pub(crate) fn eventually(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Runs an action on `count` threads that start at the same moment, and returns their results.
pub(crate) fn race<T: Send>(count: usize, action: impl Fn() -> T + Sync) -> Vec<T> {
    let start = Barrier::new(count);
    thread::scope(|scope| {
        let mut racers = Vec::new();
        for _ in 0..count {
            racers.push(scope.spawn(|| {
                start.wait();
                action()
            }));
        }
        racers
            .into_iter()
            .map(|racer| racer.join().unwrap())
            .collect()
    })
}

/// Returns the system's name for the user who runs the tests.
pub(crate) fn user() -> String {
    stipule_service::current_user()
}
