//! The private folder in which a program finds the files of one call, and leaves its own.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use stipule_contracts::file::FileRef;
use stipule_engine::capability::CallError::{self, NotApplied};
use tempfile::TempDir;

use super::given::GivenFiles;
use super::names::{safe_name, with_extension};
use super::store::read_limited;

const OUTPUT: &str = "output";

/// A folder with a copy of each given file. Dropping it deletes the folder.
pub(crate) struct CallFolder {
    given: GivenFiles,
    /// The path of each copy, in the order of the given files.
    paths: Vec<String>,
    /// It is opened before the program starts, which could put a link in the folder's place.
    handle: Arc<Dir>,
    folder: TempDir,
}

impl CallFolder {
    pub(crate) async fn with_copies(given: GivenFiles) -> Result<Self, CallError> {
        let task = tokio::task::spawn_blocking(move || Self::create(given));
        let created = task.await.map_err(|error| NotApplied(error.to_string()))?;
        created.map_err(|error| {
            NotApplied(format!(
                "cannot make a temporary folder for its files: {error}"
            ))
        })
    }

    fn create(given: GivenFiles) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("stipule-files-");
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));

        let folder = builder.tempdir_in(std::env::temp_dir().canonicalize()?)?;
        fs::create_dir(folder.path().join(OUTPUT))?;
        Ok(Self {
            paths: given.copy_into(folder.path())?,
            given,
            handle: Arc::new(Dir::open_ambient_dir(folder.path(), ambient_authority())?),
            folder,
        })
    }

    /// Returns the path of a given file's copy.
    pub(crate) fn path_of(&self, file: &FileRef) -> Result<String, String> {
        Ok(self.paths[self.given.position(file)?].clone())
    }

    /// Returns the folder for the files that the program writes.
    pub(crate) fn output_folder(&self) -> PathBuf {
        self.folder.path().join(OUTPUT)
    }

    /// Reads a file that the program has named. Neither `..` nor a link leads out of the folder,
    /// since the name may come from a model.
    pub(crate) async fn read(&self, named: &str) -> Result<Vec<u8>, String> {
        let absolute = self.output_folder().join(named);
        let Ok(relative) = absolute.strip_prefix(self.folder.path()) else {
            return Err("it is outside the call's folder".to_owned());
        };

        let relative = relative.to_owned();
        let handle = Arc::clone(&self.handle);
        let task = tokio::task::spawn_blocking(move || read_limited(&handle, &relative));
        let read = task.await.map_err(|error| error.to_string())?;
        read.map_err(|error| error.to_string())
    }
}

impl GivenFiles {
    /// Writes a copy of each file under a folder, and returns their paths in order. It blocks.
    pub(crate) fn copy_into(&self, folder: &Path) -> io::Result<Vec<String>> {
        let mut paths = Vec::new();
        for (index, open) in self.all().iter().enumerate() {
            // Each has a folder of its own, since two files may have the same name.
            let parent = folder.join(format!("input-{}", index + 1));
            let name = with_extension(&safe_name(&open.file.name), &open.file.media_type);
            let path = parent.join(name);

            fs::create_dir(&parent)?;
            fs::write(&path, open.bytes.as_slice())?;
            paths.push(path.to_string_lossy().into_owned());
        }
        Ok(paths)
    }
}
