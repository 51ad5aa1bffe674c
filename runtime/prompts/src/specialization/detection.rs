//! Detects a tech stack from a project's manifests.

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;

use serde_json::Value;
use stipule_contracts::skill::ContextSource;
use stipule_source::{FileError, Files, json};

use super::stack::Stack;
use super::versions::canonical_name;
use crate::text::one_line;
use crate::{Notice, Notify};

type ParseResult = Result<(), Box<dyn Error>>;
/// Adds what the text of one manifest says to a stack.
type Parser = fn(&str, &mut Stack) -> ParseResult;

/// A later file overrides an earlier one, as `.python-version` does `pyproject.toml`.
const MANIFESTS: [(&str, Parser); 8] = [
    ("package.json", parse_package_json),
    ("pyproject.toml", parse_pyproject),
    (".python-version", parse_python_version),
    ("go.mod", parse_go_mod),
    ("build.gradle", parse_gradle),
    ("build.gradle.kts", parse_gradle),
    ("pom.xml", parse_pom),
    ("Cargo.toml", parse_cargo_toml),
];

/// A framework that is built on another comes before it.
pub(super) const FRAMEWORKS: &[&str] = &[
    "nextjs", "nestjs", "angular", "astro", "svelte", "vue", "react", "express", "django",
    "fastapi", "flask",
];

/// Templates ask about the versions of these libraries, which are not frameworks.
const TOOLS: &[&str] = &[
    "typescript",
    "jest",
    "vitest",
    "playwright",
    "cypress",
    "tailwind",
    "prisma",
    "zod",
    "electron",
    "pydantic",
    "pytest",
];

/// A Gradle script gives its Java version after one of these. The first that it has is used.
const GRADLE_JAVA_MARKERS: [&str; 4] = [
    "JavaLanguageVersion.of",
    "jvmToolchain",
    "sourceCompatibility",
    "targetCompatibility",
];

/// A POM gives its Java version in one of these elements. The first that it has is used.
const MAVEN_JAVA_TAGS: [&str; 6] = [
    "java.version",
    "maven.compiler.release",
    "maven.compiler.source",
    "maven.compiler.target",
    "release",
    "source",
];

/// Reads the manifests from the project's root down to `work_folder`, so that the nearest counts
/// most.
pub(super) fn detect(files: &Files, work_folder: Option<&Path>, notify: Notify<'_>) -> Stack {
    let mut folders: Vec<_> = work_folder.unwrap_or(Path::new("")).ancestors().collect();
    folders.reverse();

    let mut stack = Stack::default();
    for folder in folders {
        // `.` is the root again.
        if folder.ends_with(".") || !files.root().join(folder).is_dir() {
            continue;
        }

        let outer_languages = std::mem::take(&mut stack.languages);
        let outer_frameworks = std::mem::take(&mut stack.frameworks);
        read_manifests(files, folder, &mut stack, notify);

        // A folder with a manifest of its own does not use the frameworks above it.
        if stack.languages.is_empty() {
            stack.frameworks = outer_frameworks;
        }
        stack.languages.extend(outer_languages);
    }
    stack
}

/// Reads the manifests in one folder. One that cannot be read is skipped with a warning.
fn read_manifests(files: &Files, folder: &Path, stack: &mut Stack, notify: Notify<'_>) {
    for (name, parser) in MANIFESTS {
        let path = folder.join(name);
        if let Err(error) = read_manifest(files, &path, parser, stack) {
            let path = Files::show(&path);
            let reason = one_line(&error.to_string());
            notify(Notice::Warning(format!("`{path}` is ignored: {reason}")));
        }
    }
}

fn read_manifest(files: &Files, path: &Path, parser: Parser, stack: &mut Stack) -> ParseResult {
    let source = match files.read(path) {
        Ok(source) => source,
        Err(FileError::Missing) => return Ok(()),
        Err(error) => return Err(error.into()),
    };
    parser(source.text(), stack)?;

    let source = ContextSource::of("manifest", source.path(), source.text());
    stack.sources.push(source);
    Ok(())
}

/// A package that a manifest depends on.
struct Dependency<'a> {
    package: &'a str,
    /// The versions that are allowed. It is empty if the manifest does not say.
    range: &'a str,
}

impl Dependency<'_> {
    /// Returns the canonical name of the technology, which for `@angular/core` is `angular`.
    fn technology(&self) -> String {
        if let Some(scoped) = self.package.strip_prefix('@')
            && let Some((scope, "core" | "test")) = scoped.rsplit_once('/')
        {
            return canonical_name(scope);
        }
        canonical_name(self.package)
    }
}

fn add_language(stack: &mut Stack, name: &str, version: Option<&str>) {
    stack.languages.push(name.to_owned());
    if let Some(version) = version {
        stack.versions.set(name, version);
    }
}

fn add_framework(stack: &mut Stack, name: &str, version: &str) {
    stack.frameworks.push(name.to_owned());
    stack.versions.set(name, version);
}

/// Adds the known frameworks and tools among some dependencies. The first mention of each counts.
fn add_dependencies(stack: &mut Stack, dependencies: &[Dependency<'_>]) {
    let mut ranges = HashMap::new();
    for dependency in dependencies {
        ranges
            .entry(dependency.technology())
            .or_insert(dependency.range);
    }

    for &framework in FRAMEWORKS {
        if let Some(range) = ranges.get(framework) {
            add_framework(stack, framework, range);
        }
    }
    for &tool in TOOLS {
        if let Some(range) = ranges.get(tool) {
            stack.versions.set(tool, range);
        }
    }
}

/// Reads a map from each package to its range, or to a table with a `version`.
fn dependency_table(table: &Value) -> Vec<Dependency<'_>> {
    let Some(table) = table.as_object() else {
        return Vec::new();
    };

    let mut dependencies = Vec::new();
    for (package, value) in table {
        let range = value.as_str().or(value["version"].as_str());
        dependencies.push(Dependency {
            package,
            range: range.unwrap_or_default(),
        });
    }
    dependencies
}

fn parse_package_json(text: &str, stack: &mut Stack) -> ParseResult {
    let manifest = json::parse(text)?;

    let mut dependencies = Vec::new();
    for key in ["dependencies", "devDependencies", "peerDependencies"] {
        dependencies.extend(dependency_table(&manifest[key]));
    }

    let uses_typescript = dependencies
        .iter()
        .any(|dependency| dependency.package == "typescript");
    if uses_typescript {
        add_language(stack, "typescript", None);
    } else {
        add_language(stack, "javascript", None);
    }
    if let Some(version) = manifest["engines"]["node"].as_str() {
        stack.versions.set("node", version);
    }
    add_dependencies(stack, &dependencies);
    Ok(())
}

fn parse_pyproject(text: &str, stack: &mut Stack) -> ParseResult {
    let manifest: Value = toml::from_str(text)?;
    let project = &manifest["project"];
    let poetry_dependencies = &manifest["tool"]["poetry"]["dependencies"];

    let version = project["requires-python"]
        .as_str()
        .or(poetry_dependencies["python"].as_str());
    add_language(stack, "python", version);

    let mut dependencies = Vec::new();
    if let Some(requirements) = project["dependencies"].as_array() {
        let requirements = requirements.iter().filter_map(Value::as_str);
        dependencies.extend(requirements.map(parse_python_requirement));
    }
    dependencies.extend(dependency_table(poetry_dependencies));
    add_dependencies(stack, &dependencies);
    Ok(())
}

/// Parses a requirement such as `fastapi[all]>=0.110; python_version > "3.8"`.
fn parse_python_requirement(text: &str) -> Dependency<'_> {
    let without_marker = text.split(';').next().unwrap_or(text);
    let name_end = without_marker
        .find(['[', '<', '>', '=', '~', '!', '(', ' '])
        .unwrap_or(without_marker.len());

    let (package, rest) = without_marker.split_at(name_end);
    let range = rest.rsplit(']').next().unwrap_or(rest);
    Dependency { package, range }
}

fn parse_python_version(text: &str, stack: &mut Stack) -> ParseResult {
    let version = text
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with('#'));
    add_language(stack, "python", version);
    Ok(())
}

fn parse_go_mod(text: &str, stack: &mut Stack) -> ParseResult {
    let version = text
        .lines()
        .filter_map(|line| line.trim().strip_prefix("go"))
        .find(|rest| rest.starts_with([' ', '\t']));
    add_language(stack, "go", version);
    Ok(())
}

/// A build script is a program, so only its common ways of giving a version are recognized.
fn parse_gradle(text: &str, stack: &mut Stack) -> ParseResult {
    // Gradle's constants have underscores, as in `JavaVersion.VERSION_1_8`.
    let version = GRADLE_JAVA_MARKERS
        .into_iter()
        .find_map(|marker| gradle_text_after(text, marker))
        .map(|rest| rest.replace('_', "."));
    add_language(stack, "java", version.as_deref());

    if let Some(plugin) = gradle_text_after(text, "org.springframework.boot")
        && let Some((_, version)) = plugin.split_once("version")
    {
        add_framework(stack, "spring-boot", version);
    }
    Ok(())
}

/// Returns the rest of the first line in which a number follows `marker`, outside comments.
fn gradle_text_after<'a>(script: &'a str, marker: &str) -> Option<&'a str> {
    for line in script.lines() {
        let code = line.split("//").next().unwrap_or(line);
        if let Some((_, rest)) = code.split_once(marker)
            && rest.contains(char::is_numeric)
        {
            return Some(rest);
        }
    }
    None
}

fn parse_pom(text: &str, stack: &mut Stack) -> ParseResult {
    let document = roxmltree::Document::parse(text.trim_start())?;

    let version = MAVEN_JAVA_TAGS
        .into_iter()
        .find_map(|tag| element_text(document.root(), tag));
    add_language(stack, "java", version);

    let parent = document
        .descendants()
        .find(|node| node.tag_name().name() == "parent");
    if let Some(parent) = parent
        && element_text(parent, "artifactId").is_some_and(|id| id.starts_with("spring-boot"))
        && let Some(version) = element_text(parent, "version")
    {
        add_framework(stack, "spring-boot", version);
    }
    Ok(())
}

/// Returns the text of the first element with this tag that does not refer to a `${property}`.
fn element_text<'a>(root: roxmltree::Node<'a, '_>, tag: &str) -> Option<&'a str> {
    root.descendants()
        .filter(|node| node.tag_name().name() == tag)
        .filter_map(|node| node.text())
        .map(str::trim)
        .find(|text| !text.starts_with('$'))
}

fn parse_cargo_toml(text: &str, stack: &mut Stack) -> ParseResult {
    let manifest: Value = toml::from_str(text)?;

    let package_version = manifest["package"]["rust-version"].as_str();
    let workspace_version = manifest["workspace"]["package"]["rust-version"].as_str();
    add_language(stack, "rust", package_version.or(workspace_version));
    Ok(())
}
