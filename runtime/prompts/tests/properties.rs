//! Checks what must hold for any templates, and for any `.autotrigger`.
#![cfg(test)]

use std::fs;
use std::path::Path;

use fastrand::Rng;
use stipule_prompts::atskills::{Address, AtSkills, Fetch};
use stipule_prompts::specialization::{
    Budget, Role, SpecializationConfig, SpecializationRequest, TestingMode, Tier, compose,
};
use stipule_source::Files;

const HEADINGS: [&str; 5] = [
    "Specialist Profile",
    "Patterns to Follow",
    "Patterns to Avoid",
    "Verification Checklist",
    "Code Patterns",
];
const WORDS: [&str; 5] = ["é", "word ", "日本語", "**", "a\n  b "];
const SKILL_PATHS: [&str; 7] = ["a/x", "a/y", "a/b/x", "a/b/z", "b/x", "x", "c/[d]"];
const RULES: [&str; 13] = [
    "*", "a/", "a/*", "a/**", "x", "/x", "b", "!a/y", "!x", "a/b/", "**/z", "!a/b", "c/",
];

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Returns a few words, or now and then thousands of them.
fn random_text(random: &mut Rng) -> String {
    let max_words = if random.u8(..40) == 0 { 4000 } else { 20 };
    let count = random.usize(1..max_words);
    (0..count).map(|_| pick(random, &WORDS)).collect()
}

fn random_item(random: &mut Rng) -> String {
    match random.u8(..8) {
        0 => format!("```\n{}\n```\n", random_text(random)),
        1 => "<!-- version: python >= 3.10 -->\n".to_owned(),
        2 => format!("- {}\n", random_text(random)),
        _ => format!("- **{}**: {}\n", random_text(random), random_text(random)),
    }
}

fn random_template(random: &mut Rng) -> String {
    let kind = pick(random, &["language", "framework", "domain"]);
    let title = random_text(random).replace('\n', "");

    let mut text = format!("---\ntype: {kind}\n---\n# {title}\n");
    for heading in HEADINGS {
        text += &format!("## {heading}\n- Always here.\n");
        for _ in 0..random.usize(..25) {
            text += &random_item(random);
        }
    }
    text
}

/// Returns a small budget one time in four.
fn random_budget(random: &mut Rng) -> Option<Budget> {
    if random.u8(..4) != 0 {
        return None;
    }
    let hard = random.usize(1..600);
    let soft = hard.div_ceil(2);
    Some(Budget { soft, hard })
}

fn default_hard_limit(tier: Tier) -> usize {
    match tier {
        Tier::Haiku => 1350,
        Tier::Sonnet => 2700,
        Tier::Opus => 3600,
    }
}

fn resident_addresses(client: &AtSkills<'_>) -> Vec<Address> {
    let residents = client.load_triggers(Fetch::Nothing).residents;
    residents
        .into_iter()
        .map(|resident| resident.address)
        .collect()
}

#[test]
fn no_mix_of_templates_role_and_tier_exceeds_the_hard_limit() {
    let project = tempfile::tempdir().unwrap();
    let mut random = Rng::with_seed(6);
    let names: Vec<_> = (0..30).map(|number| format!("{number}.md")).collect();
    for name in &names {
        let path = project.path().join("skills/specializations").join(name);
        write(&path, &random_template(&mut random));
    }
    write(&project.path().join(".python-version"), "3.12");
    let files = Files::new(project.path()).unwrap();

    let mut within_soft_limit = 0;
    for _ in 0..300 {
        let count = random.usize(1..9);
        let templates = random.choose_multiple(names.iter().cloned(), count);
        let (_, role) = pick(&mut random, Role::NAMES);
        let (_, tier) = pick(&mut random, Tier::NAMES);
        let budget = random_budget(&mut random);
        let settings = budget.map(|budget| SpecializationConfig {
            enabled: true,
            budgets: [budget; 3],
        });
        let request = SpecializationRequest {
            role,
            tier,
            testing_mode: TestingMode::Full,
            templates: &templates,
            stack: &[],
            templates_dir: None,
            project_context: None,
            path: None,
        };

        let result = compose(&files, &request, settings.as_ref(), &|_| {}).unwrap();

        let hard_limit = match budget {
            Some(budget) => budget.hard,
            None => default_hard_limit(tier),
        };
        let tokens = result.block.chars().count().div_ceil(4);
        assert!(tokens <= hard_limit, "{request:?}");

        if result.token_count <= result.token_budget {
            within_soft_limit += 1;
            for heading in ["to Apply\n", "to Avoid\n", "Checklist\n"] {
                assert!(result.block.contains(heading), "{}", result.block);
            }
        }
    }
    assert!(within_soft_limit > 200, "{within_soft_limit}");
}

#[test]
fn leaving_one_skill_out_changes_no_other_skill() {
    let project = tempfile::tempdir().unwrap();
    let folder = project.path().join(".atskills");
    for path in SKILL_PATHS {
        let skill_file = folder.join(path).join("SKILL.md");
        write(&skill_file, "---\nname: n\ndescription: d\n---");
    }
    let files = Files::new(project.path()).unwrap();
    let client = AtSkills {
        files: &files,
        cache: None,
        notify: &|_| {},
    };

    let mut random = Rng::with_seed(6);
    for _ in 0..200 {
        let mut rules = random.choose_multiple(RULES, 4);
        random.shuffle(&mut rules);
        write(&folder.join(".autotrigger"), &rules.join("\n"));
        let mut expected = resident_addresses(&client);
        if expected.is_empty() {
            continue;
        }
        let left_out = expected.remove(random.usize(..expected.len()));

        client.leave_out(&left_out).unwrap();

        let actual = resident_addresses(&client);
        assert_eq!(actual, expected, "{rules:?} less {left_out}");
    }
}
