//! Our own parsers, on seeded mutations of good input. `FUZZ_ROUNDS=1000000` runs more.
#![cfg(test)]

use std::path::Path;

use fastrand::Rng;
use serde_json::json;
use stipule::contracts::{Excerpt, Files, Placeholder, Source, json, yaml};
use stipule::plan::expression::{Expression, Template};
use stipule::prompts::atskills::{Address, AtSkills};
use stipule::prompts::message::{Reach, expand};
use stipule::prompts::skills::{Catalog, SkillFile};
use stipule::prompts::specialization::{Request, Role, compose};

/// Apart by spaces.
const FRAGMENTS: &str = "${{ }} {% %} {# ' \" \\ ( ) [ ] { } | . , : / .. %2e %2F % @ $ # & * ! ? > < >= == - --- --> \
    <!-- ``` 0 1e999 99999999999999999999 .x é İ 日 🦀 \u{feff} \u{0} \r \n \t \n\u{a0} none not ~ ** //";

/// With as much stack as a main thread has, since unoptimised frames are large.
fn fuzz(seeds: &[&str], check: impl FnMut(&str) + Send) {
    std::thread::scope(|scope| {
        _ = std::thread::Builder::new()
            .stack_size(8 << 20)
            .spawn_scoped(scope, || mutate(seeds, check))
            .unwrap()
    });
}

fn mutate(seeds: &[&str], mut check: impl FnMut(&str)) {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap());
    let (fragments, mut random) = (
        FRAGMENTS.split(' ').chain([" "]).collect::<Vec<_>>(),
        Rng::with_seed(8),
    );
    for _ in 0..rounds {
        let mut text = random.choice(seeds).unwrap().to_string();
        for _ in 0..random.usize(1..5) {
            let start = text.floor_char_boundary(random.usize(..=text.len()));
            let end = text.floor_char_boundary(start + random.usize(..8));
            let with = match random.u8(..8) {
                0 => String::new(),
                1 => text[start..end].repeat(random.usize(2..200)),
                2 => random.choice(seeds).unwrap().to_string(),
                _ => random.choice(&fragments).unwrap().to_string(),
            };
            text.replace_range(start..if random.bool() { end } else { start }, &with);
        }
        let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&text)));
        assert!(checked.is_ok(), "on {text:?}");
    }
}

#[test]
fn expressions_and_templates() {
    let scope = json!({"input": {"a": [1, "é", {"b": null}], "n": 7, "s": "a b"}});
    let seeds = [
        "x ${{ input.a[2].b | default('}}') }} y ${{ {'k': input.n * 2} }}",
        "${{ input.s[1:-1] ~ input.s | split(' ') | join('-') if input.n % 2 >= 1 and 'a' in input.s else 2 ** 3 // 2 }}",
        "{% for it in input.a if it %}{{ loop.index }} {{ it | tojson }}{% else %}-{% endfor %}{# c #}",
    ];
    fuzz(&seeds, |text| {
        let excerpt = Excerpt::of(&Source::new("fuzz", text));
        match Expression::embedded(excerpt.clone()) {
            Ok(read) if !text.contains("${{") => {
                assert_eq!(read.evaluate(&scope).unwrap(), *excerpt.text)
            }
            Ok(read) => _ = (read.own_text(), read.evaluate(&scope)),
            Err(mistake) => assert!(mistake.to_string().contains("fuzz")),
        }
        _ = Expression::bare(excerpt.clone())
            .map(|it| it.holds(&scope))
            .map_err(|it| it.to_string());
        _ = Template::parse(excerpt)
            .map(|it| it.render(&scope))
            .map_err(|it| it.to_string());
    });
}

#[test]
fn json_is_repaired_only_where_it_must_be() {
    let seeds = [
        r#"{"a": ["\ud83d\ude00 \ud83d", "\\", -89470000000123456789, 1.5e3], "b": 9007199254740993.0}"#,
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
fn placeholders() {
    fuzz(
        &["Say {{ input.a | upper }} to ${name}, {é} and {{- $json.b[0] -}}."],
        |text| {
            for placeholder in Placeholder::all_in(text) {
                assert_eq!(&text[placeholder.range.clone()], placeholder.text);
                assert!(placeholder.meant(&[]).starts_with("input"));

                // The way to write its characters, which a message shows, must give just those.
                let Ok(quoted) =
                    Expression::bare(Excerpt::of(&Source::new("fuzz", &placeholder.quoted())))
                else {
                    panic!("{} cannot be read", placeholder.quoted());
                };
                assert_eq!(quoted.evaluate(&json!({})).unwrap(), placeholder.text);
            }
        },
    );
}

#[test]
fn yaml_documents() {
    fuzz(
        &["a: &x {b: [1, 'two', \"3\\n\"]}\nc:\n  <<: *x\n  d: |\n    text\n  e:\n  - 1.10\n"],
        |text| match yaml::parse(&Source::new("fuzz", text)) {
            Ok(read) => {
                _ = read.check_faithful().map_err(|mistake| mistake.to_string());
                assert!(
                    read.span.line() >= 1
                        && read
                            .nearest("/c/e/0")
                            .invalid("x")
                            .to_string()
                            .contains("fuzz")
                )
            }
            Err(mistake) => assert!(mistake.to_string().contains("fuzz")),
        },
    );
}

#[test]
fn addresses_and_the_messages_that_hold_them() {
    let folder = tempfile::tempdir().unwrap();
    let files = Files::new(folder.path()).unwrap();

    fuzz(
        &[
            "team/deploy",
            "gh:Acme/Skills/a%20b",
            "hub:a/b",
            "https://github.com/A/B.git/tree/main/c/SKILL.md",
        ],
        |text| {
            if let Ok(address) = text.parse::<Address>() {
                let path = address.disk_path();
                assert!(
                    Path::new(&path)
                        .components()
                        .all(|part| matches!(part, std::path::Component::Normal(_)))
                );
                assert_eq!(address.to_string().parse::<Address>().ok(), Some(address));
            }
            let at = AtSkills {
                files: &files,
                cache: None,
                tell: &|_| {},
            };
            _ = expand(
                &[&format!("$x (@skills:{text})."), text],
                &Catalog::default(),
                &at,
                Reach::Check,
            );
        },
    );
}

#[test]
fn frontmatter() {
    let folder = tempfile::tempdir().unwrap();
    let files = Files::new(folder.path()).unwrap();
    let seeds = [
        "---\nname: a\ndescription: Use: this\n  and more\n---\nBody",
        "---\nname: \"a\"\ndescription: >-\n  b\nx: [1]\n---\n",
    ];
    fuzz(&seeds, |text| {
        std::fs::write(folder.path().join("SKILL.md"), text).unwrap();
        let skill = SkillFile::read(&files, Path::new("SKILL.md"));
        assert_eq!(skill.is_err(), text.contains('\0'));
        let Ok(skill) = skill else { return };
        let advertised = Catalog::from_iter([skill.clone()]).advertised("");
        assert!(
            advertised
                .lines()
                .last()
                .unwrap()
                .starts_with(&format!("- `${}`", skill.name)),
            "it is on one line"
        );
        _ = skill.warning.map(|warning| warning.to_string());
    });
}

#[test]
fn version_guards() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join("skills/specializations")).unwrap();
    std::fs::write(folder.path().join(".python-version"), "3.12").unwrap();
    let (files, templates) = (Files::new(folder.path()).unwrap(), ["t.md".to_owned()]);
    fuzz(
        &[
            "python >= 3.10, py < 4.x",
            "java == 1.8",
            "spring-boot <= v2.7.1",
        ],
        |condition| {
            let text = format!(
                "# T\n## Patterns to Follow\n- ALWAYS\n<!-- version: {condition} -->\n- Guarded\n"
            );
            std::fs::write(folder.path().join("skills/specializations/t.md"), text).unwrap();
            let (tier, testing_mode, templates_dir, project_context, path) = Default::default();
            let request = Request {
                role: Role::WORDS[0].1,
                tier,
                testing_mode,
                templates: &templates,
                templates_dir,
                project_context,
                path,
            };
            assert!(
                compose(&files, &request, None, &|_| {})
                    .unwrap()
                    .block
                    .contains("ALWAYS")
            );
        },
    );
}
