//! Has the operating system confine a program: no network, no writing outside one folder, and no
//! reading of the user's files.

#[cfg(target_os = "linux")]
mod linux;
mod readable;
#[cfg(target_os = "linux")]
mod syscalls;

use std::path::{Path, PathBuf};

use tokio::process::Command;

#[cfg(target_os = "linux")]
use self::linux::Restrictions;
pub use self::readable::is_system_path;

/// The restrictions for one program, ready to be applied when it starts.
pub struct Sandbox(Restrictions);

impl Sandbox {
    /// Prepares a sandbox, or says why this system has none. It blocks.
    ///
    /// The program may write in `scratch`. It may read the system's programs and libraries, and
    /// `installations`. A `private` folder stays closed even if it lies in one of those.
    pub fn new(
        scratch: &Path,
        installations: &[PathBuf],
        private: &[PathBuf],
    ) -> Result<Self, String> {
        let readable = readable::paths(installations, private);
        Restrictions::new(scratch, &readable).map(Self)
    }

    pub(super) fn apply_to(self, command: &mut Command) {
        self.0.apply_to(command);
    }
}

/// No other system has a sandbox, so there is no value of this type.
#[cfg(not(target_os = "linux"))]
enum Restrictions {}

#[cfg(not(target_os = "linux"))]
impl Restrictions {
    fn new(_: &Path, _: &[PathBuf]) -> Result<Self, String> {
        Err("confinement needs Linux".to_owned())
    }

    fn apply_to(self, _: &mut Command) {
        match self {}
    }
}
