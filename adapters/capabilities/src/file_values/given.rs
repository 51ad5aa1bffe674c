//! Opens the files in a call's arguments.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use stipule_contracts::file::FileRef;
use stipule_engine::capability::CallError::{self, NotApplied};
use stipule_engine::capability::Envelope;
use stipule_engine::files::OpenFile;

/// The files in a call's arguments, with their bytes.
#[derive(Clone, Default)]
pub(crate) struct GivenFiles {
    files: Vec<OpenFile>,
}

impl GivenFiles {
    /// Opens each file in a value. It fails if the run does not hold one of them.
    pub(crate) async fn open(value: &Value, envelope: Envelope<'_>) -> Result<Self, CallError> {
        let mut files: Vec<OpenFile> = Vec::new();
        for named in FileRef::all_in(value) {
            if files.iter().any(|open| is_same(&open.file, &named)) {
                continue;
            }
            let Some(call_files) = envelope.files else {
                return Err(NotApplied("this call cannot open files".to_owned()));
            };
            files.push(call_files.open(&named).await.map_err(NotApplied)?);
        }
        Ok(Self { files })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub(crate) fn all(&self) -> &[OpenFile] {
        &self.files
    }

    /// Returns the index of a file in [`Self::all`]. A binding may have given it another name.
    pub(crate) fn position(&self, named: &FileRef) -> Result<usize, String> {
        let has_name = |open: &OpenFile| is_same(&open.file, named);
        let has_content = |open: &OpenFile| open.file.digest == named.digest;

        let index = self.files.iter().position(has_name);
        index
            .or_else(|| self.files.iter().position(has_content))
            .ok_or_else(|| format!("`{}` is not a file of this call's arguments", named.name))
    }

    pub(crate) fn get(&self, named: &FileRef) -> Result<&OpenFile, String> {
        Ok(&self.files[self.position(named)?])
    }

    pub(crate) fn base64(&self, named: &FileRef) -> Result<String, String> {
        Ok(STANDARD.encode(self.get(named)?.bytes.as_slice()))
    }
}

fn is_same(left: &FileRef, right: &FileRef) -> bool {
    left.digest == right.digest && left.name == right.name
}
