//! Confines a program with Landlock, which guards files and other processes, and with seccomp.
//!
//! The child restricts itself between `fork` and `exec`. A thread of this process could do that and
//! then start the child, but the two would share a Landlock domain. The child could then signal and
//! trace that thread, and so read all of this process's memory.

use std::io;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, path_beneath_rules,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use seccompiler::BpfProgram;
use tokio::process::Command;

use super::syscalls;

/// Earlier versions of Landlock cannot keep a program from truncating any file.
const OLDEST_ABI: ABI = ABI::V3;
/// The newest rights that are used where the kernel has them.
const NEWEST_ABI: ABI = ABI::V6;
const MAX_FILE_BYTES: u64 = 1 << 30;

/// All that the child applies. It is built beforehand, since the child may not allocate.
pub(super) struct Restrictions {
    ruleset: Option<RulesetCreated>,
    filters: Vec<BpfProgram>,
}

impl Restrictions {
    pub(super) fn new(scratch: &Path, readable: &[PathBuf]) -> Result<Self, String> {
        Self::with_signal_scope(scratch, readable, has_signal_scope())
    }

    fn with_signal_scope(
        scratch: &Path,
        readable: &[PathBuf],
        has_signal_scope: bool,
    ) -> Result<Self, String> {
        let required = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(OLDEST_ABI))
            .map_err(|_| "confinement needs Linux 6.2 or later, with Landlock enabled")?;

        let scratch = PathFd::new(scratch).map_err(|error| error.to_string())?;
        let ruleset = add_rules(required, scratch, readable)
            .map_err(|error| format!("Landlock has refused its rules: {error}"))?;
        let filters = syscalls::filters(has_signal_scope)
            .map_err(|error| format!("seccomp cannot be used: {error}"))?;

        Ok(Self {
            ruleset: Some(ruleset),
            filters,
        })
    }

    #[expect(
        unsafe_code,
        reason = "only the child can restrict itself, between fork and exec"
    )]
    pub(super) fn apply_to(mut self, command: &mut Command) {
        let enter = move || {
            // Descriptors that this process has inherited would pass by every rule.
            let flags = libc::CLOSE_RANGE_CLOEXEC;
            // SAFETY: the call takes no pointer, and closes nothing before `exec`.
            if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags) } != 0 {
                return Err(io::Error::last_os_error());
            }
            self.enter()
        };

        // SAFETY: the closure only makes system calls, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(enter) };
    }

    fn enter(&mut self) -> io::Result<()> {
        let refused = || io::Error::from_raw_os_error(libc::EPERM);

        lower_limit(Resource::Core, 0)?;
        lower_limit(Resource::Fsize, MAX_FILE_BYTES)?;

        // Landlock sets `no_new_privs`, so not even root gets these back from `exec`.
        let no_capabilities = CapabilitySets {
            effective: CapabilitySet::empty(),
            permitted: CapabilitySet::empty(),
            inheritable: CapabilitySet::empty(),
        };
        set_capabilities(None, no_capabilities)?;

        let ruleset = self.ruleset.take().ok_or_else(refused)?;
        let status = ruleset.restrict_self().map_err(|_| refused())?;
        if status.ruleset == RulesetStatus::NotEnforced {
            return Err(refused());
        }

        for filter in &self.filters {
            seccompiler::apply_filter(filter).map_err(|_| refused())?;
        }
        Ok(())
    }
}

/// Returns whether Landlock can keep signals inside the sandbox, which it can since Linux 6.12.
fn has_signal_scope() -> bool {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset.scope(Scope::Signal).is_ok()
}

fn add_rules(
    required: Ruleset,
    scratch: PathFd,
    readable: &[PathBuf],
) -> Result<RulesetCreated, RulesetError> {
    let all = AccessFs::from_all(NEWEST_ABI);
    let read = AccessFs::from_read(NEWEST_ABI);
    let devices = AccessFs::MakeBlock | AccessFs::MakeChar | AccessFs::IoctlDev;

    required
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(all)?
        .scope(Scope::from_all(NEWEST_ABI))?
        .create()?
        .add_rule(PathBeneath::new(scratch, all & !devices))?
        .add_rules(path_beneath_rules(["/dev/null"], all))?
        .add_rules(path_beneath_rules(readable, read))
}

fn lower_limit(resource: Resource, limit: u64) -> io::Result<()> {
    let present = getrlimit(resource).current.unwrap_or(u64::MAX);
    let lowered = Some(limit.min(present));
    let limits = Rlimit {
        current: lowered,
        maximum: lowered,
    };
    Ok(setrlimit(resource, limits)?)
}

#[cfg(test)]
mod tests {
    use super::super::readable;
    use super::*;

    /// Runs a shell line that can read the system, and `installation` except for `private`.
    async fn succeeds(line: &str, installation: &Path, private: &Path, has_scope: bool) -> bool {
        let scratch = tempfile::tempdir().unwrap();
        let readable = readable::paths(&[installation.to_owned()], &[private.to_owned()]);
        let restrictions = Restrictions::with_signal_scope(scratch.path(), &readable, has_scope);

        let mut command = Command::new("/bin/sh");
        command.args(["-c", line]).current_dir(installation);
        restrictions.unwrap().apply_to(&mut command);
        command.output().await.unwrap().status.success()
    }

    #[tokio::test]
    async fn a_project_inside_a_readable_folder_stays_closed() {
        let folder = tempfile::tempdir().unwrap();
        let project = folder.path().join("src/app");
        std::fs::create_dir_all(&project).unwrap();
        std::fs::write(project.join("key"), "").unwrap();
        std::fs::write(folder.path().join("src/library"), "").unwrap();
        std::os::unix::fs::symlink(&project, folder.path().join("link")).unwrap();

        assert!(succeeds("cat src/library", folder.path(), &project, true).await);
        assert!(!succeeds("cat src/app/key", folder.path(), &project, true).await);
        assert!(!succeeds("cat link/key", folder.path(), &project, true).await);
    }

    #[tokio::test]
    async fn without_a_signal_scope_a_program_can_signal_no_process() {
        let folder = tempfile::tempdir().unwrap();
        let private = folder.path().join("absent");

        assert!(succeeds("kill -CONT $$", folder.path(), &private, true).await);
        assert!(!succeeds("kill -CONT $$", folder.path(), &private, false).await);
    }
}
