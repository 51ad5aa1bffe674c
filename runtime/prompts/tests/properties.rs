//! What holds of any templates and any `.autotrigger`.
#![cfg(test)]

use std::fs;
use std::path::Path;

use fastrand::Rng;
use stipule_contracts::Files;
use stipule_prompts::atskills::AtSkills;
use stipule_prompts::specialization::{
    Budget, Request, Role, Settings, TestingMode, Tier, compose,
};

const HEADINGS: [&str; 5] = [
    "Specialist Profile",
    "Patterns to Follow",
    "Patterns to Avoid",
    "Verification Checklist",
    "Code Patterns",
];

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn words(random: &mut Rng) -> String {
    let most = if random.u8(..40) == 0 { 4000 } else { 20 };
    (0..random.usize(1..most))
        .map(|_| ["é", "word ", "日本語", "**", "a\n  b "][random.usize(..5)])
        .collect()
}

fn template(random: &mut Rng) -> String {
    let kind = ["language", "framework", "domain"][random.usize(..3)];
    let mut text = format!(
        "---\ntype: {kind}\n---\n# {}\n",
        words(random).replace('\n', "")
    );
    for heading in HEADINGS {
        text += &format!("## {heading}\n- Always here.\n");
        for _ in 0..random.usize(..25) {
            text += &match random.u8(..8) {
                0 => format!("```\n{}\n```\n", words(random)),
                1 => "<!-- version: python >= 3.10 -->\n".to_owned(),
                2 => format!("- {}\n", words(random)),
                _ => format!("- **{}**: {}\n", words(random), words(random)),
            };
        }
    }
    text
}

#[test]
fn no_mix_of_templates_role_and_tier_passes_the_hard_limit() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(6));
    let names: Vec<_> = (0..30).map(|number| format!("{number}.md")).collect();
    names.iter().for_each(|name| {
        write(
            &folder.path().join("skills/specializations").join(name),
            &template(&mut random),
        )
    });
    write(&folder.path().join(".python-version"), "3.12");
    let (files, mut within_the_soft_limit) = (Files::new(folder.path()).unwrap(), 0);
    for _ in 0..300 {
        let count = random.usize(1..9);
        let templates = random.choose_multiple(names.iter().cloned(), count);
        let (role, tier) = (
            Role::WORDS[random.usize(..6)].1,
            Tier::WORDS[random.usize(..3)].1,
        );
        let own = (random.u8(..4) == 0)
            .then(|| random.usize(1..600))
            .map(|hard| Budget {
                soft: hard.div_ceil(2),
                hard,
            });
        let settings = own.map(|budget| Settings {
            enabled: true,
            budgets: [budget; 3],
        });
        let (templates_dir, project_context, path) = Default::default();
        let request = Request {
            role,
            tier,
            testing_mode: TestingMode::Full,
            templates: &templates,
            templates_dir,
            project_context,
            path,
        };
        let made = compose(&files, &request, settings.as_ref(), &|_| {}).unwrap();
        let hard = own.map_or([1350, 2700, 3600][tier as usize], |budget| budget.hard);
        assert!(
            made.block.chars().count().div_ceil(4) <= hard,
            "{request:?}"
        );
        if made.token_count <= made.token_budget {
            within_the_soft_limit += 1;
            assert!(
                ["to Apply\n", "to Avoid\n", "Checklist\n"]
                    .iter()
                    .all(|heading| made.block.contains(heading)),
                "{}",
                made.block
            );
        }
    }
    assert!(within_the_soft_limit > 200, "{within_the_soft_limit}");
}

#[test]
fn leaving_one_skill_out_changes_no_others_standing() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(6));
    for path in ["a/x", "a/y", "a/b/x", "a/b/z", "b/x", "x", "c/[d]"] {
        write(
            &folder.path().join(".atskills").join(path).join("SKILL.md"),
            "---\nname: n\ndescription: d\n---",
        );
    }
    let files = Files::new(folder.path()).unwrap();
    let at = AtSkills {
        files: &files,
        cache: None,
        tell: &|_| {},
    };
    let resident = || {
        at.triggers(false)
            .residents
            .into_iter()
            .map(|it| it.address)
            .collect::<Vec<_>>()
    };
    for _ in 0..200 {
        let lines = [
            "*", "a/", "a/*", "a/**", "x", "/x", "b", "!a/y", "!x", "a/b/", "**/z", "!a/b", "c/",
        ];
        let mut chosen = random.choose_multiple(lines, 4);
        random.shuffle(&mut chosen);
        write(
            &folder.path().join(".atskills/.autotrigger"),
            &chosen.join("\n"),
        );
        let mut expected = resident();
        let Some(gone) =
            (!expected.is_empty()).then(|| expected.remove(random.usize(..expected.len())))
        else {
            continue;
        };
        at.leave_out(&gone).unwrap();
        assert_eq!(resident(), expected, "{chosen:?} less {gone}");
    }
}
