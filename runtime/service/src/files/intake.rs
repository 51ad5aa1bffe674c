//! Turning the files that a caller gives into files that a run can hold.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::file::{FILE_KEY, FileRef, decode_data_url, is_data_url};
use stipule_contracts::{Digest, Schema};
use stipule_source::json;
use stipule_workspace::{Error, Result};

use super::fields::{self, FileField, source_of};
use super::reading::{check_type, inspect, name_of_data_url, read_path, resolve_path, show_path};
use super::service::UPLOAD_LIFETIME;
use super::stored::plain_name;

const DIGEST_LENGTH: usize = 64;
const MAX_QUOTED_CHARS: usize = 200;

/// What a caller can give, beside data URLs.
#[derive(Clone)]
pub(crate) enum Origin {
    /// The user of this process gives paths, which start from this folder.
    Folder(PathBuf),
    /// A file of the project gives paths, which start from `folder` and stay within one of `roots`.
    Project {
        folder: PathBuf,
        roots: Vec<PathBuf>,
    },
    /// Any other caller gives the files that it has uploaded, by their digests.
    Uploads(HashMap<String, FileRef>),
}

/// An input whose files have all been read and accepted, and are yet to be stored.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CheckedInput {
    value: Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    files: Vec<IncomingFile>,
}

/// A file that has been accepted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct IncomingFile {
    pub file: FileRef,
    content: Content,
}

/// Where the bytes of an accepted file are.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Content {
    /// They are read again when they are needed, so that many files take the memory of one.
    OnDisk(PathBuf),
    InMemory(#[serde(with = "as_base64")] Vec<u8>),
    Uploaded,
}

impl CheckedInput {
    /// Reads and checks each file in `value`, and puts the file's own value in its place. It stores
    /// nothing, and may block.
    pub(crate) fn check(value: Value, schema: Option<&Schema>, origin: &Origin) -> Result<Self> {
        let fields = fields::find(&value, schema);
        Self::check_fields(value, &fields, origin)
    }

    /// Does the same as [`check`](Self::check), given all the fields that [`fields::find`] returns.
    pub(super) fn check_fields(
        mut value: Value,
        fields: &[FileField],
        origin: &Origin,
    ) -> Result<Self> {
        let mut files = Vec::new();
        for field in fields {
            if let Some(given) = value.pointer_mut(&field.pointer) {
                let incoming = take_in(given, field, origin)?;
                *given = incoming.file.to_json();
                files.push(incoming);
            }
        }
        Ok(Self { value, files })
    }

    /// Returns the input, with each file as its value.
    pub(crate) fn value(&self) -> &Value {
        &self.value
    }

    pub(crate) fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub(crate) fn into_parts(self) -> (Value, Vec<IncomingFile>) {
        (self.value, self.files)
    }
}

impl IncomingFile {
    /// Returns the file's bytes, or nothing if the store has them already. It may block.
    pub(crate) fn into_bytes(self) -> Result<Option<Vec<u8>>> {
        let path = match self.content {
            Content::OnDisk(path) => path,
            Content::InMemory(bytes) => return Ok(Some(bytes)),
            Content::Uploaded => return Ok(None),
        };

        let cause = match read_path(&path) {
            Ok(bytes) if Digest::of_bytes(&bytes) == self.file.digest => return Ok(Some(bytes)),
            Ok(_) => "it has changed since it was checked".to_owned(),
            Err(cause) => cause,
        };
        let message = format!("cannot use `{}`: {cause}", show_path(&path));
        Err(Error::invalid_input(message))
    }
}

/// Returns whether an input is the one that a run has recorded. Files are the same if their bytes
/// are, whatever their names.
pub fn is_same_input(recorded: &Value, given: &Value) -> bool {
    if let Some(file) = FileRef::of(recorded) {
        return given[FILE_KEY] == file.digest.as_str();
    }

    match (recorded, given) {
        (Value::Array(recorded), Value::Array(given)) => {
            let mut pairs = recorded.iter().zip(given);
            recorded.len() == given.len() && pairs.all(|(left, right)| is_same_input(left, right))
        }
        (Value::Object(recorded), Value::Object(given)) => {
            let is_given = |(name, left): (&String, &Value)| {
                let right = given.get(name);
                right.is_some_and(|right| is_same_input(left, right))
            };
            recorded.len() == given.len() && recorded.iter().all(is_given)
        }
        _ => recorded == given,
    }
}

/// Returns whether the `$file` of an object has the form of a digest.
pub(super) fn is_digest(text: &str) -> bool {
    text.len() == DIGEST_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// One file as a caller has written it.
struct GivenFile<'a> {
    field: &'a FileField,
    source: &'a str,
    name: Option<&'a str>,
}

fn take_in(value: &Value, field: &FileField, origin: &Origin) -> Result<IncomingFile> {
    let given = GivenFile {
        field,
        source: source_of(value),
        name: value["name"].as_str(),
    };
    if is_data_url(given.source) {
        return given.decode();
    }

    match origin {
        Origin::Folder(folder) => given.read(&given.path_in(folder)?),
        Origin::Project { folder, roots } => {
            let path = given.path_in(folder)?;
            if is_outside(&path, roots) {
                return Err(given.refusal(given.source, "it is outside the project"));
            }
            given.read(&path)
        }
        Origin::Uploads(uploads) => given.find_upload(uploads),
    }
}

/// A link counts as its target. A path that leads nowhere is refused when it is read.
fn is_outside(path: &Path, roots: &[PathBuf]) -> bool {
    let Ok(path) = path.canonicalize() else {
        return false;
    };
    let mut roots = roots.iter().filter_map(|root| root.canonicalize().ok());
    !roots.any(|root| path.starts_with(root))
}

impl GivenFile<'_> {
    fn decode(&self) -> Result<IncomingFile> {
        let name = match self.name {
            Some(name) => name.to_owned(),
            None => name_of_data_url(self.source),
        };
        let refuse = |cause: String| self.refusal(&name, &cause);

        let bytes = decode_data_url(self.source).map_err(refuse)?;
        Ok(IncomingFile {
            file: inspect(&name, &bytes, &self.field.accepted).map_err(refuse)?,
            content: Content::InMemory(bytes),
        })
    }

    fn path_in(&self, folder: &Path) -> Result<PathBuf> {
        if self.source.is_empty() {
            return Err(self.refusal("", "the path is empty"));
        }
        if self.source.contains("://") {
            let error = self.refusal(self.source, "it is a URL, and not a path");
            return Err(error.with_help("download the file, and give its path"));
        }

        let path = resolve_path(folder, self.source);
        if is_digest(self.source) && !path.exists() {
            let error = self.refusal(self.source, "a file cannot be named by its digest");
            return Err(error.with_help(
                "give its path. `stipule runs files RUN --save DIR` saves the files of a run",
            ));
        }
        Ok(path)
    }

    fn read(&self, path: &Path) -> Result<IncomingFile> {
        let refuse = |cause: String| self.refusal(&show_path(path), &cause);
        let own_name = path.file_name().unwrap_or_default().to_string_lossy();

        let bytes = read_path(path).map_err(refuse)?;
        let name = self.name.unwrap_or(&own_name);
        let file = inspect(name, &bytes, &self.field.accepted).map_err(refuse)?;

        // A pipe can be read only once.
        let content = if path.is_file() {
            Content::OnDisk(path.to_owned())
        } else {
            Content::InMemory(bytes)
        };
        Ok(IncomingFile { file, content })
    }

    /// The refusal is the same whether or not the store has such a file, so that it tells nothing.
    fn find_upload(&self, uploads: &HashMap<String, FileRef>) -> Result<IncomingFile> {
        let Some(uploaded) = uploads.get(self.source) else {
            let cause = if is_digest(self.source) {
                let hours = UPLOAD_LIFETIME.as_secs() / 3600;
                format!("you have not uploaded it in the last {hours} hours")
            } else {
                "a path or a URL is never read here".to_owned()
            };
            return Err(self.refusal(self.source, &cause).with_help(
                "give the bytes as {\"$file\": \"data:TYPE;base64,DATA\", \"name\": NAME}, or \
                 upload the file and give the value that the upload returns",
            ));
        };

        let mut file = uploaded.clone();
        if let Some(name) = self.name {
            file.name = plain_name(name);
        }
        check_type(&file, &self.field.accepted)
            .map_err(|cause| self.refusal(&file.name, &cause))?;
        Ok(IncomingFile {
            file,
            content: Content::Uploaded,
        })
    }

    fn refusal(&self, file: &str, cause: &str) -> Error {
        let file = json::shorten(file, MAX_QUOTED_CHARS);
        let field = json::shorten(&self.field.label, MAX_QUOTED_CHARS);
        if field.is_empty() {
            return Error::invalid_input(format!("cannot use `{file}`: {cause}"));
        }
        Error::invalid_input(format!("cannot use `{file}` for `{field}`: {cause}"))
    }
}

mod as_base64 {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&STANDARD.encode(bytes))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
        let text = String::deserialize(input)?;
        STANDARD.decode(text).map_err(serde::de::Error::custom)
    }
}
