//! Puts the files of a request on the disk, for a program that answers as a model.

use std::io;

use serde_json::json;
use stipule_engine::gateway::Request;
use tempfile::TempDir;

/// Copies of a request's files, which only this user can read. Dropping this deletes them.
pub(crate) struct FileCopies {
    _folder: TempDir,
    /// The section of the prompt that says where each file is.
    pub prompt_section: String,
}

impl FileCopies {
    /// Writes the copies. Returns `None` if the request has no files.
    pub(crate) async fn write(request: &Request) -> io::Result<Option<Self>> {
        if request.files.is_empty() {
            return Ok(None);
        }
        let request = request.clone();
        let copies = tokio::task::spawn_blocking(move || Self::write_all(&request)).await??;
        Ok(Some(copies))
    }

    fn write_all(request: &Request) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix("stipule-").tempdir()?;

        let mut prompt_section = "# Files\n\nRead each of these files from its path.\n".to_owned();
        for file in request.attachments() {
            let Some(bytes) = request.files.get(&file.digest) else {
                continue;
            };
            // Agents go by the extension, and the file's own name may have a wrong one.
            let extension = file.media_type.rsplit('/').next().unwrap_or_default();
            let file_name = format!("{}.{extension}", file.digest.as_str());
            let path = folder.path().join(file_name);
            std::fs::write(&path, bytes.as_slice())?;

            let line = json!({"name": file.name, "path": path.to_string_lossy()});
            prompt_section += &format!("\n{line}");
        }
        Ok(Self {
            _folder: folder,
            prompt_section,
        })
    }
}
