//! Times `check` on 1,000 steps over 100 skills, and the listing of 3,000 SKILL.md files: `cargo
//! bench --bench loading`.
#![expect(clippy::print_stdout, reason = "a benchmark reports its figures")]

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

const SKILLS: usize = 100;
const STEPS: usize = 1000;
const SKILL_FILES: usize = 3000;
const ROUNDS: usize = 15;

/// No two schemas are alike, and no pair of skills meets twice, so that little is proved by mere
/// equality.
fn skill(number: usize) -> Value {
    let finding = |most: usize| json!({"type": "object", "required": ["title"], "properties": {"title": {"type": "string", "maxLength": most}, "line": {"type": "integer"}}});
    let schema = |most: usize, levels: &[&str]| {
        json!({"type": "object", "required": ["text", "level", "score", "findings"], "properties": {
            "text": {"type": "string", "maxLength": most}, "level": {"enum": levels}, "score": {"type": "number", "minimum": 0, "maximum": most},
            "findings": {"type": "array", "items": finding(most)}, "note": {"type": "string"},
        }})
    };
    let (input, output) = (
        schema(5000 + number, &["low", "medium", "high"]),
        schema(1000 + number, &["low", "high"]),
    );
    json!({"id": format!("bench.s{number}"), "version": "1.0.0", "input_schema": input, "output_schema": output})
}

fn step(number: usize) -> String {
    let source = number.checked_sub(1).map_or("input".to_owned(), |before| {
        format!("steps.s{before}.output")
    });
    let with = [
        ("text", "'Re ' ~ @.text"),
        ("level", "@.level"),
        ("score", "@.score * 2"),
        ("findings", "@.findings"),
        ("note", "@.note | default('')"),
    ];
    let with: String = with
        .iter()
        .map(|(key, expression)| {
            format!(
                "      {key}: ${{{{ {} }}}}\n",
                expression.replace('@', &source)
            )
        })
        .collect();
    let stride = [1, 3, 7, 9, 11, 13, 17, 19, 21, 23][number / SKILLS % 10];
    format!(
        "  s{number}:\n    skill: bench.s{}\n    with:\n{with}",
        number * stride % SKILLS
    )
}

fn write_project(root: &Path) -> std::io::Result<()> {
    for number in 0..SKILLS {
        let folder = root.join(format!("skills/s{number}"));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("skill.json"), format!("{:#}", skill(number)))?;
        fs::write(folder.join("instructions.md"), "Review the text.")?;
    }
    fs::create_dir(root.join("workflows"))?;
    let steps: String = (0..STEPS).map(step).collect();
    fs::write(
        root.join("workflows/flow.yaml"),
        format!(
            "input_schema: {}\nsteps:\n{steps}",
            skill(0)["output_schema"]
        ),
    )?;
    fs::write(
        root.join("stipule.yaml"),
        "models: {default: {provider: embedded}}",
    )
}

/// At 9 kB each, they are about as long as published ones.
fn write_skill_files(root: &Path) -> std::io::Result<()> {
    for number in 0..SKILL_FILES {
        let (folder, description) = (
            root.join(format!("skills/group{}/s{number}", number % 30)),
            "Use it for one task. ".repeat(12),
        );
        fs::create_dir_all(folder.join("references"))?;
        let body = "A line of the instructions, of a usual length.\n".repeat(190);
        fs::write(
            folder.join("SKILL.md"),
            format!("---\nname: s{number}\ndescription: {description}\nlicense: MIT\n---\n{body}"),
        )?;
    }
    fs::write(root.join("stipule.yaml"), "")
}

fn time(
    what: &str,
    write: fn(&Path) -> std::io::Result<()>,
    arguments: &[&str],
) -> Result<(), Box<dyn Error>> {
    let (project, mut times) = (tempfile::tempdir()?, Vec::new());
    write(project.path())?;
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
    println!(
        "{what}: median {:.0?}, from {:.0?} to {:.0?}",
        times[ROUNDS / 2],
        times[0],
        times[ROUNDS - 1]
    );
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    time(
        &format!("check of {STEPS} steps over {SKILLS} skills"),
        write_project,
        &["check", "--deny-warnings"],
    )?;
    time(
        &format!("list of {SKILL_FILES} SKILL.md files"),
        write_skill_files,
        &["skills", "list", "--json"],
    )
}
