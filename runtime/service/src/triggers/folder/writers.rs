//! Finding the files that a process still has open for writing.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// Returns the paths within `folder` that are open for writing. Only the processes that this user
/// may inspect are seen.
#[cfg(target_os = "linux")]
pub(super) fn files_being_written(folder: &Path) -> HashSet<PathBuf> {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    /// A descriptor's link has this permission if it was opened for writing.
    const WRITABLE: u32 = 0o200;

    let mut open = HashSet::new();
    let Ok(folder) = folder.canonicalize() else {
        return open;
    };

    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let descriptors = fs::read_dir(process.path().join("fd"));
        for descriptor in descriptors.into_iter().flatten().flatten() {
            if let Ok(target) = fs::read_link(descriptor.path())
                && let Ok(path) = target.strip_prefix(&folder)
                && let Ok(link) = descriptor.metadata()
                && link.permissions().mode() & WRITABLE != 0
            {
                open.insert(path.to_owned());
            }
        }
    }
    open
}

/// Other systems have no cheap way to tell, so only the time that a file stays the same counts.
#[cfg(not(target_os = "linux"))]
pub(super) fn files_being_written(_: &Path) -> HashSet<PathBuf> {
    HashSet::new()
}
