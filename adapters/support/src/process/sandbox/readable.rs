//! Lists the files and folders that a confined program may read.

use std::path::{Path, PathBuf};

/// The folders of the system's programs and libraries.
const SYSTEM_FOLDERS: &[&str] = &[
    "/bin",
    "/gnu/store",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/sbin",
    "/usr",
];

/// What programs commonly read besides. The rest of `/etc` can hold passwords, and the rest of
/// `/proc` describes other processes.
const SYSTEM_SETTINGS: &[&str] = &[
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
    "/etc/alternatives",
    "/etc/fonts",
    "/etc/group",
    "/etc/ld.so.cache",
    "/etc/locale.alias",
    "/etc/localtime",
    "/etc/magic",
    "/etc/mime.types",
    "/etc/nsswitch.conf",
    "/etc/os-release",
    "/etc/passwd",
    "/etc/perl",
    "/etc/pki/tls/openssl.cnf",
    "/etc/crypto-policies",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/timezone",
    "/proc/cpuinfo",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/uptime",
    "/sys/devices/system/cpu",
    "/var/cache/fontconfig",
];

/// These lie among the system's folders, but hold settings or users' code.
const PRIVATE_FOLDERS: &[&str] = &["/usr/local/etc", "/usr/local/src", "/usr/src"];

/// Returns whether a path really lies among the system's programs and libraries.
pub fn is_system_path(path: &Path) -> bool {
    let Ok(real) = path.canonicalize() else {
        return false;
    };
    SYSTEM_FOLDERS.iter().any(|folder| real.starts_with(folder))
}

/// Returns the real paths that may be read, each with all that is in it.
pub(super) fn paths(installations: &[PathBuf], private: &[PathBuf]) -> Vec<PathBuf> {
    let mut closed = Vec::new();
    closed.extend(private.iter().flat_map(|folder| folder.canonicalize()));
    closed.extend(PRIVATE_FOLDERS.iter().flat_map(std::fs::canonicalize));

    let mut open = Vec::new();
    open.extend(installations.iter().flat_map(|path| path.canonicalize()));
    open.extend(SYSTEM_FOLDERS.iter().flat_map(std::fs::canonicalize));
    open.extend(SYSTEM_SETTINGS.iter().flat_map(std::fs::canonicalize));
    without(open, &closed)
}

/// A rule covers a whole folder, so a folder that holds a closed one is replaced by its entries.
fn without(mut pending: Vec<PathBuf>, closed: &[PathBuf]) -> Vec<PathBuf> {
    let mut open = Vec::new();
    while let Some(path) = pending.pop() {
        if closed.contains(&path) {
            continue;
        }
        if !closed.iter().any(|folder| folder.starts_with(&path)) {
            open.push(path);
            continue;
        }

        let Ok(entries) = path.read_dir() else {
            continue;
        };
        for entry in entries.flatten() {
            // A rule for a link would open whatever the link leads to.
            if !entry.path().is_symlink() {
                pending.push(entry.path());
            }
        }
    }
    open
}
