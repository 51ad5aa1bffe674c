//! Reading a stack from a project's manifests.

use std::error::Error;
use std::path::Path;

use serde_json::Value;
use stipule_contracts::skill::ContextSource;
use stipule_contracts::{FileError, Files, json};

use super::Stack;
use super::versions::subject;
use crate::{Notice, Tell};

type Reader = fn(&str, &mut Stack) -> Result<(), Box<dyn Error>>;

/// A later file overrides an earlier, as `.python-version` does `pyproject.toml`.
const MANIFESTS: [(&str, Reader); 8] = [
    ("package.json", package_json),
    ("pyproject.toml", pyproject),
    (".python-version", python_version),
    ("go.mod", go_mod),
    ("build.gradle", gradle),
    ("build.gradle.kts", gradle),
    ("pom.xml", pom),
    ("Cargo.toml", cargo),
];

/// Those that are built on others come first.
const FRAMEWORKS: &[&str] = &[
    "nextjs", "nestjs", "angular", "astro", "svelte", "vue", "react", "express", "django",
    "fastapi", "flask",
];
/// Libraries other than frameworks whose versions templates ask about.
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

/// Goes from the root down to `path`, so that the nearest manifest counts.
pub(super) fn detect(files: &Files, path: Option<&Path>, tell: Tell<'_>) -> Stack {
    let mut stack = Stack::default();
    for folder in path
        .unwrap_or(Path::new(""))
        .ancestors()
        .collect::<Vec<_>>()
        .into_iter()
        .rev()
    {
        let further = (
            std::mem::take(&mut stack.languages),
            std::mem::take(&mut stack.frameworks),
        );
        for (name, reader) in MANIFESTS
            .iter()
            .filter(|_| !folder.ends_with(".") && files.root().join(folder).is_dir())
        {
            let read = match files.read(&folder.join(name)) {
                Err(FileError::Missing) => continue,
                Err(error) => Err(error.into()),
                Ok(source) => reader(source.text(), &mut stack)
                    .map(|()| ContextSource::of("manifest", source.path(), source.text())),
            };
            let warn = |error: &dyn Error| {
                format!(
                    "`{}` is passed over: {}",
                    Files::show(&folder.join(name)),
                    crate::one_line(&error.to_string())
                )
            };
            stack
                .sources
                .extend(read.map_err(|error| tell(Notice::Warning(warn(&*error)))));
        }
        if stack.languages.is_empty() {
            stack.frameworks = further.1;
        }
        stack.languages.extend(further.0);
    }
    stack
}

impl Stack {
    fn language(&mut self, name: &str, version: Option<&str>) {
        self.languages.push(name.to_owned());
        self.versions.set(name, version.unwrap_or_default());
    }

    fn depends_on<'a>(&mut self, dependencies: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let of_package = |name: &str| {
            subject(
                name.strip_prefix('@')
                    .and_then(|scoped| {
                        scoped
                            .strip_suffix("/core")
                            .or(scoped.strip_suffix("/test"))
                    })
                    .unwrap_or(name),
            )
        };
        let dependencies: Vec<_> = dependencies
            .into_iter()
            .map(|(name, range)| (of_package(name), range))
            .collect();
        for known in FRAMEWORKS.iter().chain(TOOLS) {
            if let Some((_, range)) = dependencies.iter().find(|(name, _)| name == known) {
                self.versions.set(known, range);
                self.frameworks
                    .extend(FRAMEWORKS.contains(known).then(|| (*known).to_owned()));
            }
        }
    }

    fn spring_boot(&mut self, version: Option<&str>) {
        self.frameworks
            .extend(version.map(|_| "spring-boot".to_owned()));
        self.versions
            .set("spring-boot", version.unwrap_or_default());
    }
}

fn entries(map: &Value) -> impl Iterator<Item = (&str, &str)> {
    map.as_object().into_iter().flatten().map(|(name, it)| {
        (
            name.as_str(),
            it.as_str().or(it["version"].as_str()).unwrap_or_default(),
        )
    })
}

fn package_json(text: &str, stack: &mut Stack) -> Result<(), Box<dyn Error>> {
    let package = json::parse(text)?;
    let all = || {
        ["dependencies", "devDependencies", "peerDependencies"]
            .into_iter()
            .flat_map(|key| entries(&package[key]))
    };
    stack.language(
        if all().any(|(name, _)| name == "typescript") {
            "typescript"
        } else {
            "javascript"
        },
        None,
    );
    stack.versions.set(
        "node",
        package["engines"]["node"].as_str().unwrap_or_default(),
    );
    stack.depends_on(all());
    Ok(())
}

fn pyproject(text: &str, stack: &mut Stack) -> Result<(), Box<dyn Error>> {
    let document: Value = toml::from_str(text)?;
    let (project, poetry) = (
        &document["project"],
        &document["tool"]["poetry"]["dependencies"],
    );
    stack.language(
        "python",
        project["requires-python"]
            .as_str()
            .or(poetry["python"].as_str()),
    );
    let requirements = project["dependencies"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let listed = requirements.filter_map(|requirement| {
        let requirement = requirement.split(';').next()?;
        let (name, rest) = requirement.split_at(
            requirement
                .find(|c: char| "[<>=~!( ".contains(c))
                .unwrap_or(requirement.len()),
        );
        Some((name, rest.rsplit(']').next()?))
    });
    stack.depends_on(listed.chain(entries(poetry)));
    Ok(())
}

fn python_version(text: &str, stack: &mut Stack) -> Result<(), Box<dyn Error>> {
    stack.language(
        "python",
        text.lines()
            .map(str::trim)
            .find(|line| !line.is_empty() && !line.starts_with('#')),
    );
    Ok(())
}

fn go_mod(text: &str, stack: &mut Stack) -> Result<(), Box<dyn Error>> {
    stack.language(
        "go",
        text.lines().find_map(|line| {
            line.trim()
                .strip_prefix("go")
                .filter(|rest| rest.starts_with([' ', '\t']))
        }),
    );
    Ok(())
}

/// A build script is a program, so only its usual ways of saying a version are known.
fn gradle(text: &str, stack: &mut Stack) -> Result<(), Box<dyn Error>> {
    let code = || text.lines().filter_map(|line| line.split("//").next());
    let after = |marker: &str| {
        code()
            .filter_map(|line| line.split_once(marker))
            .map(|(_, rest)| rest)
            .find(|rest| rest.contains(char::is_numeric))
    };
    let markers = [
        "JavaLanguageVersion.of",
        "jvmToolchain",
        "sourceCompatibility",
        "targetCompatibility",
    ];
    stack.language(
        "java",
        markers
            .into_iter()
            .find_map(after)
            .map(|rest| rest.replace('_', "."))
            .as_deref(),
    );
    let plugin = after("org.springframework.boot").and_then(|rest| rest.split_once("version"));
    stack.spring_boot(plugin.map(|(_, version)| version));
    Ok(())
}

fn pom(text: &str, stack: &mut Stack) -> Result<(), Box<dyn Error>> {
    let document = roxmltree::Document::parse(text.trim_start())?;
    let within = |node: roxmltree::Node<'_, '_>, tag: &str| {
        let texts = node
            .descendants()
            .filter(|inner| inner.tag_name().name() == tag)
            .filter_map(|inner| inner.text());
        texts
            .map(str::trim)
            .find(|text| !text.starts_with('$'))
            .map(str::to_owned)
    };
    let tags = [
        "java.version",
        "maven.compiler.release",
        "maven.compiler.source",
        "maven.compiler.target",
        "release",
        "source",
    ];
    stack.language(
        "java",
        tags.into_iter()
            .find_map(|tag| within(document.root(), tag))
            .as_deref(),
    );
    let parent = document
        .descendants()
        .find(|node| node.tag_name().name() == "parent");
    let parent = parent.filter(|&parent| {
        within(parent, "artifactId").is_some_and(|name| name.starts_with("spring-boot"))
    });
    stack.spring_boot(
        parent
            .and_then(|parent| within(parent, "version"))
            .as_deref(),
    );
    Ok(())
}

fn cargo(text: &str, stack: &mut Stack) -> Result<(), Box<dyn Error>> {
    let manifest: Value = toml::from_str(text)?;
    let packages = [&manifest["package"], &manifest["workspace"]["package"]];
    stack.language(
        "rust",
        packages
            .into_iter()
            .find_map(|package| package["rust-version"].as_str()),
    );
    Ok(())
}
