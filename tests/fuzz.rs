//! Feeds our own parsers seeded mutations of good input. `FUZZ_ROUNDS=1000000` runs more.
#![cfg(test)]

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Component, Path};
use std::thread;

use fastrand::Rng;
use serde_json::json;
use stipule_contracts::Placeholder;
use stipule_plan::expression::{Expression, Template};
use stipule_prompts::atskills::{Address, AtSkills};
use stipule_prompts::message::{ReferenceAccess, mentioned_skills};
use stipule_prompts::skills::{CatalogEntry, SkillFile, SkillNames, render_catalog};
use stipule_prompts::specialization::{SpecializationRequest, compose};
use stipule_source::{Diagnostic, Excerpt, Files, Source, json, yaml};

const DEFAULT_ROUNDS: usize = 3000;

/// Unoptimised frames are large, so the parsers get as much stack as a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// The pieces that a mutation inserts, separated by spaces.
const FRAGMENTS: &str = "${{ }} {% %} {# ' \" \\ ( ) [ ] { } | . , : / .. %2e %2F % @ $ # & * ! ? \
    > < >= == - --- --> <!-- ``` 0 1e999 99999999999999999999 .x é İ 日 🦀 \u{feff} \u{0} \r \n \t \
    \n\u{a0} none not ~ ** //";

/// Calls `check` with many mutations of the seeds, and names the text on which it panics.
fn fuzz(seeds: &[&str], mut check: impl FnMut(&str) + Send) {
    let rounds = match std::env::var("FUZZ_ROUNDS") {
        Ok(rounds) => rounds.parse().unwrap(),
        Err(_) => DEFAULT_ROUNDS,
    };
    let mut fragments: Vec<_> = FRAGMENTS.split(' ').collect();
    fragments.push(" ");

    let run = || {
        let mut random = Rng::with_seed(8);
        for _ in 0..rounds {
            let text = mutate(seeds, &fragments, &mut random);
            let checked = catch_unwind(AssertUnwindSafe(|| check(&text)));
            assert!(checked.is_ok(), "on {text:?}");
        }
    };
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        builder.spawn_scoped(scope, run).unwrap();
    });
}

/// Picks a seed, and deletes, repeats or inserts something in up to four places.
fn mutate(seeds: &[&str], fragments: &[&str], random: &mut Rng) -> String {
    let mut text = random.choice(seeds).unwrap().to_string();
    for _ in 0..random.usize(1..5) {
        let start = text.floor_char_boundary(random.usize(..=text.len()));
        let end = text.floor_char_boundary(start + random.usize(..8));
        let insertion = match random.u8(..8) {
            0 => String::new(),
            1 => text[start..end].repeat(random.usize(2..200)),
            2 => random.choice(seeds).unwrap().to_string(),
            _ => random.choice(fragments).unwrap().to_string(),
        };

        if random.bool() {
            text.replace_range(start..end, &insertion);
        } else {
            text.insert_str(start, &insertion);
        }
    }
    text
}

fn excerpt(text: &str) -> Excerpt {
    Excerpt::of(&Source::new("fuzz", text))
}

fn assert_names_the_file(mistake: &Diagnostic) {
    assert!(mistake.to_string().contains("fuzz"));
}

#[test]
fn expressions_and_templates_are_evaluated_or_refused() {
    let scope = json!({"input": {"a": [1, "é", {"b": null}], "n": 7, "s": "a b"}});
    let seeds = [
        "x ${{ input.a[2].b | default('}}') }} y ${{ {'k': input.n * 2} }}",
        "${{ input.s[1:-1] ~ input.s | split(' ') | join('-') \
         if input.n % 2 >= 1 and 'a' in input.s else 2 ** 3 // 2 }}",
        "{% for it in input.a if it %}{{ loop.index }} {{ it | tojson }}\
         {% else %}-{% endfor %}{# c #}",
    ];

    // An evaluation may fail on such text, so its result is ignored. It must not panic.
    fuzz(&seeds, |text| {
        let excerpt = excerpt(text);
        match Expression::embedded(excerpt.clone()) {
            Ok(literal) if !text.contains("${{") => {
                assert_eq!(literal.evaluate(&scope).unwrap(), *excerpt.text);
            }
            Ok(expression) => {
                _ = expression.literal_parts();
                _ = expression.evaluate(&scope);
            }
            Err(mistake) => assert_names_the_file(&mistake),
        }
        match Expression::bare(excerpt.clone()) {
            Ok(condition) => _ = condition.holds(&scope),
            Err(mistake) => assert_names_the_file(&mistake),
        }
        match Template::parse(excerpt) {
            Ok(template) => _ = template.render(&scope),
            Err(mistake) => assert_names_the_file(&mistake),
        }
    });
}

#[test]
fn json_is_repaired_only_where_it_must_be() {
    let seeds = [
        concat!(
            r#"{"a": ["\ud83d\ude00 \ud83d", "\\", -89470000000123456789, 1.5e3], "#,
            r#""b": 9007199254740993.0}"#,
        ),
        r#"["\"", 12]"#,
    ];

    fuzz(&seeds, |text| {
        let repaired = json::repair(text);
        assert_eq!(json::repair(&repaired), repaired);

        match json::parse(text) {
            Ok(value) => assert_eq!(json::parse_unrepaired(&repaired), Some(value)),
            Err(_) => assert_eq!(json::parse_unrepaired(text), None),
        }
    });
}

#[test]
fn a_placeholder_is_found_at_its_place_and_can_be_quoted() {
    let seeds = ["Say {{ input.a | upper }} to ${name}, {é} and {{- $json.b[0] -}}."];

    fuzz(&seeds, |text| {
        for placeholder in Placeholder::find_all(text) {
            assert_eq!(&text[placeholder.range.clone()], placeholder.text);
            assert!(placeholder.intended_expression(&[]).starts_with("input"));

            // A message shows how to write these characters, and that must give just those.
            let quoted = Expression::bare(excerpt(&placeholder.quoted())).unwrap();
            assert_eq!(quoted.evaluate(&json!({})).unwrap(), placeholder.text);
        }
    });
}

#[test]
fn a_mistake_in_yaml_names_its_file() {
    let seeds =
        ["a: &x {b: [1, 'two', \"3\\n\"]}\nc:\n  <<: *x\n  d: |\n    text\n  e:\n  - 1.10\n"];

    fuzz(&seeds, |text| {
        let document = match yaml::parse(&Source::new("fuzz", text)) {
            Ok(document) => document,
            Err(mistake) => return assert_names_the_file(&mistake),
        };

        if let Err(mistake) = document.check_lossless() {
            assert_names_the_file(&mistake);
        }
        assert!(document.span.line() >= 1);
        assert_names_the_file(&document.nearest("/c/e/0").invalid("x"));
    });
}

#[test]
fn an_address_stays_inside_its_folder_and_survives_being_written() {
    let folder = tempfile::tempdir().unwrap();
    let files = Files::new(folder.path()).unwrap();
    let seeds = [
        "team/deploy",
        "gh:Acme/Skills/a%20b",
        "hub:a/b",
        "https://github.com/A/B.git/tree/main/c/SKILL.md",
    ];

    fuzz(&seeds, |text| {
        if let Ok(address) = text.parse::<Address>() {
            for component in Path::new(&address.disk_path()).components() {
                assert!(matches!(component, Component::Normal(_)));
            }
            assert_eq!(address.to_string().parse::<Address>().ok(), Some(address));
        }

        // Such a message may name a skill that is not there, but expanding it must not panic.
        let atskills = AtSkills {
            files: &files,
            cache: None,
            notify: &|_| {},
        };
        let message = format!("$x (@skills:{text}).");
        _ = mentioned_skills(
            &[&message, text],
            &SkillNames::default(),
            &atskills,
            ReferenceAccess::Check,
        );
    });
}

#[test]
fn any_frontmatter_gives_a_skill_that_is_listed_on_one_line() {
    let folder = tempfile::tempdir().unwrap();
    let files = Files::new(folder.path()).unwrap();
    let seeds = [
        "---\nname: a\ndescription: Use: this\n  and more\n---\nBody",
        "---\nname: \"a\"\ndescription: >-\n  b\nx: [1]\n---\n",
    ];

    fuzz(&seeds, |text| {
        fs::write(folder.path().join("SKILL.md"), text).unwrap();

        let skill = SkillFile::read(&files, Path::new("SKILL.md"));

        assert_eq!(skill.is_err(), text.contains('\0'));
        let Ok(skill) = skill else { return };
        let entry = CatalogEntry {
            name: skill.name.clone(),
            description: skill.description,
        };
        let listing = render_catalog(&[entry], usize::MAX).text;
        let last_line = listing.lines().last().unwrap();
        assert!(last_line.starts_with(&format!("- `${}`", skill.name)));
        if let Some(warning) = skill.warning {
            assert!(warning.to_string().contains("SKILL.md"));
        }
    });
}

#[test]
fn a_malformed_version_guard_loses_no_other_line() {
    let folder = tempfile::tempdir().unwrap();
    let template_folder = folder.path().join("skills/specializations");
    fs::create_dir_all(&template_folder).unwrap();
    fs::write(folder.path().join(".python-version"), "3.12").unwrap();

    let files = Files::new(folder.path()).unwrap();
    let request = SpecializationRequest {
        role: "developer".parse().unwrap(),
        tier: Default::default(),
        testing_mode: Default::default(),
        templates: &["t.md".to_owned()],
        stack: &[],
        templates_dir: None,
        project_context: None,
        path: None,
    };
    let seeds = [
        "python >= 3.10, py < 4.x",
        "java == 1.8",
        "spring-boot <= v2.7.1",
    ];

    fuzz(&seeds, |guard| {
        let template =
            format!("# T\n## Patterns to Follow\n- ALWAYS\n<!-- version: {guard} -->\n- Guarded\n");
        fs::write(template_folder.join("t.md"), template).unwrap();

        let specialization = compose(&files, &request, None, &|_| {}).unwrap();

        assert!(specialization.block.contains("ALWAYS"));
    });
}
