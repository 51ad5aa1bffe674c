//! Times `stipule check` on a workflow of 1,000 steps over 100 skills: `cargo bench --bench check`.
#![expect(clippy::print_stdout, reason = "a benchmark reports its figures")]

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

const SKILLS: usize = 100;
const STEPS: usize = 1000;
const ROUNDS: usize = 15;

/// No two schemas are alike, and no pair of skills meets twice, so that little is proved by mere equality.
fn skill(number: usize) -> Value {
    let finding = |most: usize| json!({"type": "object", "required": ["title"], "properties": {"title": {"type": "string", "maxLength": most}, "line": {"type": "integer"}}});
    let schema = |most: usize, levels: &[&str]| {
        json!({"type": "object", "required": ["text", "level", "score", "findings"], "properties": {
            "text": {"type": "string", "maxLength": most}, "level": {"enum": levels}, "score": {"type": "number", "minimum": 0, "maximum": most},
            "findings": {"type": "array", "items": finding(most)}, "note": {"type": "string"},
        }})
    };
    let (input, output) = (schema(5000 + number, &["low", "medium", "high"]), schema(1000 + number, &["low", "high"]));
    json!({"id": format!("bench.s{number}"), "version": "1.0.0", "input_schema": input, "output_schema": output})
}

fn step(number: usize) -> String {
    let source = number.checked_sub(1).map_or("input".to_owned(), |before| format!("steps.s{before}.output"));
    let with = [
        ("text", "'Re ' ~ @.text"),
        ("level", "@.level"),
        ("score", "@.score * 2"),
        ("findings", "@.findings"),
        ("note", "@.note | default('')"),
    ];
    let with: String = with
        .iter()
        .map(|(key, expression)| format!("      {key}: ${{{{ {} }}}}\n", expression.replace('@', &source)))
        .collect();
    let stride = [1, 3, 7, 9, 11, 13, 17, 19, 21, 23][number / SKILLS % 10];
    format!("  s{number}:\n    skill: bench.s{}\n    with:\n{with}", number * stride % SKILLS)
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
        format!("input_schema: {}\nsteps:\n{steps}", skill(0)["output_schema"]),
    )?;
    fs::write(root.join("stipule.yaml"), "models: {default: {provider: embedded}}")
}

fn main() -> Result<(), Box<dyn Error>> {
    let project = tempfile::tempdir()?;
    write_project(project.path())?;
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let started = Instant::now();
        let output = Command::new(env!("CARGO_BIN_EXE_stipule"))
            .args(["check", "--deny-warnings"])
            .current_dir(&project)
            .output()?;
        times.push(started.elapsed());
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
    }
    times.sort();
    println!(
        "check of {STEPS} steps over {SKILLS} skills: median {:.0?}, from {:.0?} to {:.0?}",
        times[ROUNDS / 2],
        times[0],
        times[ROUNDS - 1]
    );
    Ok(())
}
