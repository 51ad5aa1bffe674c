//! Times `check` on 1,000 steps over 100 skills, the listing of 3,000 SKILL.md files, and the
//! start of a run among them.
//!
//! Run it with `cargo bench --bench loading`.
#![expect(clippy::print_stdout, reason = "a benchmark reports its figures")]

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::time::Instant;
use std::{fs, io};

use serde_json::{Value, json};

const SKILLS: usize = 100;
const STEPS: usize = 1000;
const SKILL_FILES: usize = 3000;
const ROUNDS: usize = 15;

/// Each hundred steps walk through the skills with another stride, so that no two skills follow
/// each other twice.
const STRIDES: [usize; 10] = [1, 3, 7, 9, 11, 13, 17, 19, 21, 23];

/// Returns the schema of a review whose lengths and score are at most `max`.
fn review_schema(max: usize, levels: &[&str]) -> Value {
    let finding = json!({
        "type": "object",
        "required": ["title"],
        "properties": {
            "title": {"type": "string", "maxLength": max},
            "line": {"type": "integer"},
        },
    });
    json!({
        "type": "object",
        "required": ["text", "level", "score", "findings"],
        "properties": {
            "text": {"type": "string", "maxLength": max},
            "level": {"enum": levels},
            "score": {"type": "number", "minimum": 0, "maximum": max},
            "findings": {"type": "array", "items": finding},
            "note": {"type": "string"},
        },
    })
}

/// Returns a skill's descriptor. No two schemas are alike, so that equality proves little.
fn skill(number: usize) -> Value {
    json!({
        "id": format!("bench.s{number}"),
        "version": "1.0.0",
        "input_schema": review_schema(5000 + number, &["low", "medium", "high"]),
        "output_schema": review_schema(1000 + number, &["low", "high"]),
    })
}

/// Returns the YAML of a step that reads the output of the step before it.
fn step(number: usize) -> String {
    let source = match number {
        0 => "input".to_owned(),
        _ => format!("steps.s{}.output", number - 1),
    };
    let stride = STRIDES[number / SKILLS % STRIDES.len()];
    let skill = number * stride % SKILLS;

    format!(
        "  s{number}:
    skill: bench.s{skill}
    with:
      text: ${{{{ 'Re ' ~ {source}.text }}}}
      level: ${{{{ {source}.level }}}}
      score: ${{{{ {source}.score * 2 }}}}
      findings: ${{{{ {source}.findings }}}}
      note: ${{{{ {source}.note | default('') }}}}
"
    )
}

/// Writes a project with many skills and one long workflow.
fn write_long_workflow(root: &Path) -> io::Result<()> {
    for number in 0..SKILLS {
        let folder = root.join(format!("skills/s{number}"));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("skill.json"), format!("{:#}", skill(number)))?;
        fs::write(folder.join("instructions.md"), "Review the text.")?;
    }

    let input_schema = &skill(0)["output_schema"];
    let steps: String = (0..STEPS).map(step).collect();
    let workflow = format!("input_schema: {input_schema}\nsteps:\n{steps}");
    fs::create_dir(root.join("workflows"))?;
    fs::write(root.join("workflows/flow.yaml"), workflow)?;

    let settings = "models: {default: {provider: embedded}}";
    fs::write(root.join("stipule.yaml"), settings)
}

/// Writes a project with many SKILL.md files. At 9 kB, each is about as long as published ones.
fn write_skill_files(root: &Path) -> io::Result<()> {
    let description = "Use it for one task. ".repeat(12);
    let body = "A line of the instructions, of a usual length.\n".repeat(190);

    for number in 0..SKILL_FILES {
        let folder = root.join(format!("skills/group{}/s{number}", number % 30));
        let front_matter = format!("name: s{number}\ndescription: {description}\nlicense: MIT");
        let text = format!("---\n{front_matter}\n---\n{body}");
        fs::create_dir_all(folder.join("references"))?;
        fs::write(folder.join("SKILL.md"), text)?;
    }
    fs::write(root.join("stipule.yaml"), "")
}

/// Writes those skills, and a workflow whose prompt names one of them and lists all in its catalog.
/// The step is skipped, so a run loads and stores all that it needs, and asks no model.
fn write_prompt_workflow(root: &Path) -> io::Result<()> {
    write_skill_files(root)?;
    fs::create_dir(root.join("workflows"))?;
    let workflow = "steps: {a: {prompt: Use $s0, when: false}}";
    fs::write(root.join("workflows/flow.yaml"), workflow)?;

    let model = "{provider: openai_compatible, model: m, base_url: 'http://127.0.0.1:9/v1'}";
    fs::write(
        root.join("stipule.yaml"),
        format!("models: {{default: {model}}}"),
    )
}

/// Writes the same project, in which every skill has 100 kB of references.
fn write_references(root: &Path) -> io::Result<()> {
    write_prompt_workflow(root)?;
    for number in 0..SKILL_FILES {
        let folder = root.join(format!("skills/group{}/s{number}/references", number % 30));
        for name in ["a.md", "b.md", "c.md", "d.md"] {
            fs::write(
                folder.join(name),
                format!("{name} {number:04}\n").repeat(2500),
            )?;
        }
    }
    Ok(())
}

/// Writes a project, runs a command in it several times, and prints how long that took.
fn benchmark(
    label: &str,
    write_project: fn(&Path) -> io::Result<()>,
    arguments: &[&str],
) -> Result<(), Box<dyn Error>> {
    let project = tempfile::tempdir()?;
    write_project(project.path())?;

    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let started = Instant::now();
        let output = Command::new(env!("CARGO_BIN_EXE_stipule"))
            .args(arguments)
            .current_dir(&project)
            .output()?;
        times.push(started.elapsed());

        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
    }

    times.sort();
    let fastest = times[0];
    let median = times[ROUNDS / 2];
    let slowest = times[ROUNDS - 1];
    println!("{label}: median {median:.0?}, from {fastest:.0?} to {slowest:.0?}");
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    benchmark(
        &format!("check of {STEPS} steps over {SKILLS} skills"),
        write_long_workflow,
        &["check", "--deny-warnings"],
    )?;
    benchmark(
        &format!("list of {SKILL_FILES} SKILL.md files"),
        write_skill_files,
        &["skills", "list", "--json"],
    )?;
    benchmark(
        &format!("start of a run among {SKILL_FILES} skills"),
        write_prompt_workflow,
        &["run", "flow"],
    )?;
    benchmark(
        "the same, with 100 kB of references in each skill",
        write_references,
        &["run", "flow"],
    )
}
