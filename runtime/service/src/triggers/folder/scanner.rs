//! Finding the files of a folder that are new and have stopped changing. All of it may block.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use serde::Serialize;
use stipule_workspace::FolderConfig;

use super::writers::files_being_written;

/// A file that is rewritten in place leaves its folder as it was, and so is found only by listing
/// the folder. Listings at rest take one part in this many of the time.
const REST_PER_LISTING: u32 = 500;
/// While the folder keeps changing, listings take one part in this many of the time.
const PAUSE_PER_LISTING: u32 = 10;

/// All that shows that a file has changed, short of reading it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
pub(super) struct Stamp {
    bytes: u64,
    modified: Duration,
    /// The time of the last change of any kind, which a tool that copies cannot set back.
    changed: (i64, i64),
    pub is_link: bool,
}

/// A file that has stopped changing.
pub(super) struct SettledFile {
    /// Its path within the folder.
    pub path: PathBuf,
    pub stamp: Stamp,
}

/// Remembers what a folder had when it was last looked at.
pub(super) struct Scanner {
    config: FolderConfig,
    location: PathBuf,
    /// The files that have been reported, as they were then.
    reported: HashMap<PathBuf, Stamp>,
    /// The other files, and since when each has had its stamp.
    changing: HashMap<PathBuf, (Stamp, Instant)>,
    /// The folders of the last listing. Adding a file changes the stamp of its folder.
    folders: Vec<(PathBuf, Option<Stamp>)>,
    listed_at: Instant,
    listing_took: Duration,
    /// Why the folder, or a folder in it, could not be listed.
    pub problem: Option<String>,
}

impl Scanner {
    pub(super) fn new(config: FolderConfig, root: &Path) -> Self {
        Self {
            location: config.location(root),
            config,
            reported: HashMap::new(),
            changing: HashMap::new(),
            folders: Vec::new(),
            listed_at: Instant::now(),
            listing_took: Duration::ZERO,
            problem: None,
        }
    }

    /// Returns the files that have settled since the last call, oldest first.
    pub(super) fn poll(&mut self) -> Vec<SettledFile> {
        if self.needs_listing() {
            let start = Instant::now();
            self.list();
            self.listed_at = Instant::now();
            self.listing_took = start.elapsed();
        }

        let mut settled = self.quiet_files();
        if !settled.is_empty() {
            self.hold_back_open_files(&mut settled);
        }
        for file in &settled {
            self.changing.remove(&file.path);
            self.reported.insert(file.path.clone(), file.stamp);
        }
        settled.sort_by(|left, right| {
            (left.stamp.modified, &left.path).cmp(&(right.stamp.modified, &right.path))
        });
        settled
    }

    fn needs_listing(&self) -> bool {
        let rested = self.listed_at.elapsed();
        if rested >= self.listing_took * REST_PER_LISTING {
            return true;
        }
        let has_changed =
            |(path, stamp): &(PathBuf, Option<Stamp>)| Stamp::of_folder(path) != *stamp;
        rested >= self.listing_took * PAUSE_PER_LISTING && self.folders.iter().any(has_changed)
    }

    fn list(&mut self) {
        self.folders.clear();
        self.problem = None;

        let mut present = HashSet::new();
        let mut unlisted = vec![PathBuf::new()];
        while let Some(folder) = unlisted.pop() {
            if let Err(error) = self.list_folder(&folder, &mut unlisted, &mut present) {
                let shown = Path::new(&self.config.path).join(&folder);
                self.problem = Some(describe_failure(shown.components().as_path(), &error));
            }
        }
        self.reported.retain(|path, _| present.contains(path));
    }

    fn list_folder(
        &mut self,
        folder: &Path,
        unlisted: &mut Vec<PathBuf>,
        present: &mut HashSet<PathBuf>,
    ) -> io::Result<()> {
        // The stamp is taken first, so that a file which arrives meanwhile causes another listing.
        let location = self.location.join(folder);
        self.folders
            .push((location.clone(), Stamp::of_folder(&location)));

        for entry in fs::read_dir(location)? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            let Ok(kind) = entry.file_type() else {
                continue;
            };

            if kind.is_dir() && self.config.enters(&path) {
                unlisted.push(path);
            } else if (kind.is_file() || kind.is_symlink())
                && self.config.takes(&path)
                && let Ok(metadata) = entry.metadata()
            {
                self.note(&path, Stamp::of(&metadata));
                present.insert(path);
            }
        }
        Ok(())
    }

    fn note(&mut self, path: &Path, stamp: Stamp) {
        // An empty file is a name that a program has reserved for what it is about to write.
        let is_new = stamp.bytes > 0 && self.reported.get(path) != Some(&stamp);
        if is_new && !self.changing.contains_key(path) {
            self.changing
                .insert(path.to_owned(), (stamp, Instant::now()));
        }
    }

    /// Returns the files that have stayed the same for long enough. The time is measured here,
    /// since a file's own times may come from another clock.
    fn quiet_files(&mut self) -> Vec<SettledFile> {
        let mut quiet = Vec::new();
        self.changing.retain(|path, (stamp, since)| {
            let now = Stamp::of_path(&self.location.join(path));
            let Some(now) = now.filter(|now| now.bytes > 0) else {
                return false;
            };

            if now != *stamp {
                *stamp = now;
                *since = Instant::now();
            } else if since.elapsed() >= self.config.settle {
                let path = path.clone();
                quiet.push(SettledFile { path, stamp: now });
            }
            true
        });
        quiet
    }

    /// A writer that has stalled changes nothing, but still has its file open.
    fn hold_back_open_files(&mut self, files: &mut Vec<SettledFile>) {
        let open = files_being_written(&self.location);
        files.retain(|file| !open.contains(&file.path));
        for path in &open {
            if let Some((_, since)) = self.changing.get_mut(path) {
                *since = Instant::now();
            }
        }
    }
}

impl Stamp {
    /// Returns the stamp of a file or of a link itself, if there is one at `path`.
    pub(super) fn of_path(path: &Path) -> Option<Self> {
        let metadata = fs::symlink_metadata(path).ok()?;
        if !metadata.is_file() && !metadata.is_symlink() {
            return None;
        }
        Some(Self::of(&metadata))
    }

    fn of_folder(path: &Path) -> Option<Self> {
        Some(Self::of(&fs::metadata(path).ok()?))
    }

    fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified().unwrap_or(UNIX_EPOCH);
        Self {
            bytes: metadata.len(),
            modified: modified.duration_since(UNIX_EPOCH).unwrap_or_default(),
            changed: change_time(metadata),
            is_link: metadata.is_symlink(),
        }
    }
}

#[cfg(unix)]
fn change_time(metadata: &Metadata) -> (i64, i64) {
    use std::os::unix::fs::MetadataExt;
    (metadata.ctime(), metadata.ctime_nsec())
}

#[cfg(not(unix))]
fn change_time(_: &Metadata) -> (i64, i64) {
    (0, 0)
}

/// Says why a trigger's folder cannot be listed, if it cannot.
pub(in crate::triggers) fn why_unreadable(folder: &FolderConfig, root: &Path) -> Option<String> {
    let error = fs::read_dir(folder.location(root)).err()?;
    Some(describe_failure(Path::new(&folder.path), &error))
}

fn describe_failure(folder: &Path, error: &io::Error) -> String {
    let folder = folder.display();
    match error.kind() {
        io::ErrorKind::NotFound => format!("the folder `{folder}` does not exist"),
        io::ErrorKind::NotADirectory => format!("`{folder}` is not a folder"),
        _ => format!("the folder `{folder}` cannot be read: {error}"),
    }
}
