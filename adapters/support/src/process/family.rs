//! Kills all that a program has started, even after the program itself has exited.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use tokio::process::Command;

use super::Process;

/// The variable by which a process that has left its group is still recognized.
const MARK_VARIABLE: &str = "STIPULE_PROCESS_TREE";

/// A program and its descendants. Dropping it kills them.
#[derive(Default)]
pub(super) struct Family {
    leader: Option<u32>,
    mark: Option<String>,
}

impl Family {
    /// Marks a command whose descendants can leave its process group. Those in a sandbox cannot.
    pub(super) fn mark(&mut self, command: &mut Command) {
        static COUNT: AtomicU64 = AtomicU64::new(0);

        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let nanos = now.unwrap_or_default().as_nanos();
        let mark = format!("{}-{nanos}-{count}", std::process::id());

        command.env(MARK_VARIABLE, &mark);
        self.mark = Some(mark);
    }

    /// Remembers the process that leads the group.
    pub(super) fn set_leader(&mut self, process: &Process) {
        self.leader = process.id();
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        // The system gives the leader's ID to no other process while its group has a member.
        #[cfg(unix)]
        if let Some(leader) = self.leader {
            super::child::kill_group(leader);
        }

        #[cfg(target_os = "linux")]
        if let Some(mark) = &self.mark {
            kill_marked(&format!("{MARK_VARIABLE}={mark}"));
        }
    }
}

/// Kills every process that has this entry in its environment.
#[cfg(target_os = "linux")]
fn kill_marked(entry: &str) {
    use std::collections::HashSet;

    use rustix::process::{Pid, Signal, kill_process};

    // A process may start another between the listing and its own death.
    const MAX_ROUNDS: usize = 20;

    let mut killed = HashSet::new();
    for _ in 0..MAX_ROUNDS {
        let Ok(processes) = std::fs::read_dir("/proc") else {
            return;
        };

        let count_before = killed.len();
        for process in processes.flatten() {
            let Ok(id) = process.file_name().to_string_lossy().parse() else {
                continue;
            };
            let environment = std::fs::read(process.path().join("environ")).unwrap_or_default();
            let mut entries = environment.split(|byte| *byte == 0);
            if entries.any(|other| other == entry.as_bytes())
                && let Some(pid) = Pid::from_raw(id)
            {
                _ = kill_process(pid, Signal::KILL);
                killed.insert(id);
            }
        }
        if killed.len() == count_before {
            return;
        }
    }
}
