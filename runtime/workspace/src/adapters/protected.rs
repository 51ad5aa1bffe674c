//! Finding the files that decide what a project's runs do, so that no run can rewrite them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use stipule_capabilities::{FileGuard, McpTransport, Program, ReadOnlyPaths};
use stipule_prompts::atskills;
use stipule_prompts::skills::AGENT_FOLDERS;
use stipule_source::{Files, has_extension};

use crate::config::{Binding, Config, GatewayConfig};
use crate::project_dir::ProjectDir;
use crate::skills::catalog::Catalog;
use crate::workflows::WorkflowFiles;
use crate::workspace::Workspace;

/// The folders that every project reads, whatever its `skill_paths`.
const FOLDERS: [&str; 5] = [
    "workflows",
    "schemas",
    atskills::FOLDER,
    "skills/specializations",
    "bazinga/templates/specializations",
];
/// The keys that name a schema's file, in any document.
const SCHEMA_KEYS: [&str; 3] = ["input_schema", "output_schema", "$ref"];
/// The keys of a skill's descriptor that name its other files.
const SKILL_KEYS: [&str; 4] = ["instructions", "prompt", "examples", "context"];

/// Returns the guard that keeps a `files` capability from writing to the project's own files.
///
/// The guard lists those files again when it needs them, so that it sees the ones added since.
pub(super) fn file_guard(workspace: &Workspace) -> FileGuard {
    let dir = workspace.dir().clone();
    let config = Arc::clone(workspace.config());
    FileGuard::new(workspace.dir().root(), move || {
        protected_files(&dir, &config)
    })
}

fn protected_files(dir: &ProjectDir, config: &Config) -> ReadOnlyPaths {
    let files = dir.files();
    let mut read_only = ReadOnlyPaths::default();
    add_folders(&mut read_only, files, &config.skill_paths);
    for program in programs(config) {
        program.protect(&config.settings.vars, &mut read_only);
    }
    for capability in config.capabilities.values() {
        if let Some(Binding::Scripts(scripts)) = &capability.binding {
            scripts.protect(&mut read_only);
        }
    }

    let mut documents = Vec::new();
    documents.extend(dir.config_file().map(Path::to_owned));
    documents.extend_from_slice(WorkflowFiles::scan(dir).paths());
    for entry_file in Catalog::entry_files(files, &config.skill_paths) {
        // A wildcard may have reached this folder through a link.
        let folder = entry_file.parent().unwrap_or(&entry_file);
        read_only.add(&files.root().join(folder));

        let is_descriptor = !has_extension(&entry_file, &["md"]);
        if is_descriptor {
            add_skill_files(&mut read_only, files, &entry_file);
            documents.push(entry_file);
        }
    }

    add_schemas(&mut read_only, files, documents);
    read_only
}

/// Returns every program that the settings name.
fn programs(config: &Config) -> Vec<Program> {
    let mut programs = Vec::new();
    for capability in config.capabilities.values() {
        if let Some(Binding::Command(program)) = &capability.binding {
            programs.push(program.clone());
        }
    }
    for server in config.servers.values() {
        if let Some(McpTransport::Stdio(program)) = &server.transport {
            programs.push(program.clone());
        }
    }
    for model in config.models.values() {
        programs.extend(model.key_command.clone());
        if let GatewayConfig::Command { program, .. } = &model.gateway {
            programs.push(program.clone());
        }
    }
    programs
}

fn add_folders(read_only: &mut ReadOnlyPaths, files: &Files, skill_paths: &[String]) {
    let root = files.root();
    for folder in FOLDERS {
        read_only.add(&root.join(folder));
    }
    for pattern in skill_paths {
        read_only.add_pattern(root, pattern);
    }

    let home = std::env::home_dir();
    for folder in AGENT_FOLDERS {
        read_only.add(&root.join(folder));
        if let Some(home) = &home {
            read_only.add(&home.join(folder));
        }
    }
}

/// Protects the files that a skill names outside its own folder.
fn add_skill_files(read_only: &mut ReadOnlyPaths, files: &Files, descriptor: &Path) {
    let Some(document) = read(files, descriptor) else {
        return;
    };

    let mut pending: Vec<_> = SKILL_KEYS.iter().map(|key| &document[key]).collect();
    while let Some(value) = pending.pop() {
        match value {
            Value::String(name) => {
                for path in existing(files, descriptor, name) {
                    read_only.add(&files.root().join(path));
                }
            }
            Value::Array(items) => pending.extend(items),
            // The arguments of a context call are data, even if they name a file.
            Value::Object(map) => pending.extend(
                map.iter()
                    .filter(|(key, _)| *key != "with")
                    .map(|(_, item)| item),
            ),
            _ => {}
        }
    }
}

/// Protects the schemas that these documents name by a path, and those that they refer to in turn.
fn add_schemas(read_only: &mut ReadOnlyPaths, files: &Files, mut pending: Vec<PathBuf>) {
    let mut seen = HashSet::new();
    while let Some(path) = pending.pop() {
        let Some(document) = read(files, &path) else {
            continue;
        };
        for name in schema_names(&document) {
            for schema in existing(files, &path, name) {
                let Ok(real) = files.root().join(&schema).canonicalize() else {
                    continue;
                };
                if seen.insert(real.clone()) {
                    read_only.add(&real);
                    pending.push(schema);
                }
            }
        }
    }
}

fn schema_names(document: &Value) -> Vec<&str> {
    let mut names = Vec::new();
    let mut pending = vec![document];
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(map) => {
                let references = SCHEMA_KEYS.iter().filter_map(|key| map.get(*key)?.as_str());
                names.extend(references.filter_map(|reference| reference.split('#').next()));
                pending.extend(map.values());
            }
            _ => {}
        }
    }
    names
}

fn read(files: &Files, path: &Path) -> Option<Value> {
    let document = files.including(path.parent()?).document(path, None).ok()?;
    Some(document.to_json())
}

/// Returns the files that a name in `document` can mean: beside that document, or from the
/// project's root.
fn existing(files: &Files, document: &Path, name: &str) -> Vec<PathBuf> {
    let name = name.replace('\\', "/");
    let candidates = [document.with_file_name(&name), PathBuf::from(&name)];
    candidates
        .into_iter()
        .filter(|path| files.root().join(path).is_file())
        .collect()
}
