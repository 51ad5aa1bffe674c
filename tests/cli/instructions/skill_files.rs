//! Loading, the catalog, expansion, `prompt` steps and chat.

use serde_json::{Value, json};

use super::{loads, markdown};
use crate::support::{Project, echo_except, says};

fn listed(project: &Project, field: &str) -> Vec<Value> {
    project
        .json("skills list")
        .as_array()
        .unwrap()
        .iter()
        .map(|skill| skill[field].clone())
        .collect()
}

#[test]
fn a_file_loads_however_it_is_written() {
    let project = Project::empty();
    for (written, description) in [
        (
            "\u{feff}---\r\nname: ' Probe '\r\ndescription: Use when: asked\r\n---\r\nBody.",
            json!("Use when: asked"),
        ),
        (
            "\n---\nName: probe\ndescription: >\n  Folded\n  text.\nrisk: destructive\n--- \nBody.",
            json!("Folded text."),
        ),
        (
            "---\ndescription: `code` first,\nand a wrapped line\nlicense: [\n---\nBody.",
            json!("`code` first, and a wrapped line"),
        ),
        (
            "---\ndescription: \"Say \"hi\"\"\nname: probe\nname: probe\n---\nBody.",
            json!("Say \"hi\""),
        ),
        (
            "---\ndescription: |\n  Above\n  ---\n  below\n---\nBody.",
            json!("Above\n---\nbelow"),
        ),
        ("---\ndescription: [beta]\n---\nBody.", json!("[beta]")),
        ("Body.", json!(null)),
    ] {
        project.write("skills/Probe/SKILL.md", written);
        let skill = project.json("skills show probe");
        assert_eq!(
            [
                &skill["description"],
                &skill["instructions"],
                &skill["risk"]
            ],
            [&description, &json!("Body."), &json!("read_only")]
        );
    }
}

#[test]
fn the_first_of_a_name_wins_and_a_broken_file_stops_no_other() {
    let project = Project::empty();
    [
        "skills/.hidden/a",
        "skills/.hidden/a/inner",
        "skills/.git/b",
        ".claude/skills/a",
        ".neo/skills/c",
        "home/.agents/skills/c",
        "home/.cursor/skills/d",
    ]
    .iter()
    .for_each(|folder| project.skill_file(folder, "Body."));
    project.write("skills/latin/SKILL.md", b"caf\xe9");
    project.write("home/secret", "Secret.");
    project.link(project.root().join("skills"), "skills/cycle");
    project.link("/etc/passwd", "skills/outside/SKILL.md");
    project
        .cli("skills list")
        .exits(0)
        .tells("skills/latin/SKILL.md")
        .tells("skills/outside/SKILL.md");
    assert_eq!(listed(&project, "id"), ["a", "c", "d"]);
    assert_eq!(
        listed(&project, "path")[..2],
        ["skills/.hidden/a", ".neo/skills/c"]
    );
    let catalog = project.cli("compose catalog --base Base.").exits(0).out;
    assert!(
        catalog.starts_with("Base.\n\n# Available skills\n")
            && catalog.ends_with("- `$d` — About d.\n")
            && !catalog.contains("Body")
    );
}

#[test]
fn a_message_gains_the_skills_that_it_names() {
    let project = Project::empty();
    project.skill_file("skills/a", "A, see $b.");
    project.skill_file("skills/b", "B costs $1 {{ x }}.");
    project.skill_file("skills/c", "Do $ARGUMENTS now.");
    let expanded = |message: &str| {
        project
            .with_word("compose message --json", message)
            .exits(0)
            .json()["text"]
            .take()
    };
    assert_eq!(
        expanded("$A, $a and $ab"),
        "[skill: a]\nA, see $b.\n\n$A, $a and $ab"
    );
    assert_eq!(
        expanded("/B  x $a "),
        "[skill: b]\nB costs $1 {{ x }}.\n\nArguments:\nx $a"
    );
    assert_eq!(expanded("/c it"), "[skill: c]\nDo it now.");
    assert_eq!(
        expanded("/etc/hosts and me@skills:x"),
        "/etc/hosts and me@skills:x"
    );
    project
        .with_word("compose message", "/d")
        .exits(2)
        .tells("no skill `d`");
    project.write("stipule.yaml", "features: {skills: false}");
    assert_eq!(
        (
            expanded("/c $a"),
            project.cli("compose catalog").out.as_str()
        ),
        (json!("/c $a"), "")
    );
}

#[test]
fn lint_holds_files_to_the_strict_rules() {
    let project = Project::empty();
    project.skill_file("skills/good-1", "Body.");
    project
        .cli("skills lint")
        .exits(0)
        .tells("1 SKILL.md file: no mistakes");
    for (written, words) in [
        (markdown("Bad--name", ""), "single hyphens"),
        (markdown("other", ""), "not that of its folder"),
        (markdown(&"a".repeat(65), ""), "65 characters"),
        (
            format!("---\nname: bad\ndescription: {}\n---", "a".repeat(1025)),
            "1025 characters",
        ),
        (
            "---\nname: bad\ndescriptoin: A.\n---".to_owned(),
            "did you mean `description`",
        ),
        (
            "---\nname: bad\ndescription: Use when: asked\n---".to_owned(),
            "SKILL.md:3",
        ),
        ("Body.".to_owned(), "no frontmatter"),
    ] {
        project.write("skills/bad/SKILL.md", written);
        project.cli("skills lint skills/bad").exits(1).tells(words);
    }
}

#[test]
fn a_plain_skill_is_a_step_until_it_gains_a_contract_and_never_comes_from_home() {
    let project = Project::with(
        "steps: {a: {skill: 'ns:skill:haiku', with: {task: '{\"text\": \"A pond\"}'}}}",
    );
    project.write(
        "home/.claude/skills/haiku/SKILL.md",
        markdown("ns:skill:haiku", "Write."),
    );
    project.cli("check").exits(2).tells("no skill");
    project.write(
        ".claude/skills/haiku/SKILL.md",
        markdown("ns:skill:haiku", "Write."),
    );
    assert_eq!(
        project.json("run flow")["steps"]["a"]["output"]["text"],
        r#"{"text": "A pond"}"#
    );
    assert!(project.system(0) == "Write." && project.model.count("response_format") == 0);
    project
        .cli("skills publish ns:skill:haiku")
        .exits(2)
        .tells("plain skill");
    project.write(
        ".claude/skills/haiku/skill.yaml",
        "{id: haiku, version: 1, input_schema: {}, output_schema: {}}",
    );
    project.write(
        "workflows/flow.yaml",
        "steps: {a: {skill: haiku, with: {lines: 3}}}",
    );
    assert_eq!(
        project.json("run flow")["steps"]["a"]["output"],
        json!({"lines": 3})
    );
    project.cli("compose catalog").tells("`$ns:skill:haiku`");
}

#[test]
fn a_prompt_expands_only_its_authors_text_and_is_pinned_to_it() {
    let project = Project::with(
        "steps:
          gate: {approval: Go?}
          a: {needs: gate, prompt: 'Use $own on ${{ input.text }} ${{ \"$other\" }}', output_schema: Answer}
          b: {needs: a, prompt: '/own ${{ input.text }}'}",
    );
    project.write(
        "schemas/Answer.json",
        r#"{"properties": {"n": {"type": "integer"}}}"#,
    );
    project.skill_file("skills/own", "OWN");
    project.skill_file("skills/other", "OTHER");
    project.model.answer(|_| says(r#"{"n": 1}"#));
    project.cli("run flow --set text=$other").exits(3);
    ["skills/own/SKILL.md", "schemas/Answer.json"]
        .iter()
        .for_each(|file| std::fs::remove_file(project.root().join(file)).unwrap());
    assert_eq!(
        project.json("approve last")["steps"]["a"]["output"],
        json!({"n": 1})
    );
    let asked = project
        .model
        .requests()
        .iter()
        .map(|request| request["messages"][1]["content"].clone())
        .collect::<Vec<_>>();
    assert_eq!(
        asked,
        [
            "[skill: own]\nOWN\n\nUse $own on $other $other",
            "[skill: own]\nOWN\n\nArguments:\n$other"
        ]
    );
    project
        .cli("why last a")
        .tells("own from skills/own/SKILL.md, digest");
}

#[test]
fn the_skill_tool_needs_no_grant_and_stays_inside_a_skills_folder() {
    let project = Project::with(
        "steps: {a: {prompt: Go., capabilities: [read], scope: {read: {path: fixed}}}}",
    );
    project
        .configure("capabilities: {read: {risk: read_only, files: {root: ., action: read}}}\npolicy: [{allow: read}]");
    project.skill_file("skills/pdf", "BODY");
    project.unpack(
        "==> skills/pdf/docs/forms.md\nFORMS\n==> skills/pdf/.env\nSECRET\n==> .atskills/unnamed/SKILL.md\nSECRET",
    );
    project.link("../../stipule.yaml", "skills/pdf/link");
    let refused = [".env", "link", "../../stipule.yaml", "/etc/passwd"]
        .map(|file| json!({"skill": "pdf", "file": file}));
    let others = [
        json!({"skill": "unnamed"}),
        json!({"skill": "gh:Some/Where"}),
        json!({"skill": "PDF"}),
        json!({"skill": "pdf", "file": "docs/forms.md"}),
    ];
    project
        .model
        .answer(loads(refused.into_iter().chain(others).collect()));
    project.cli("run flow").exits(0);
    let calls = project.json("why")["decisions"][0]["calls"].take();
    assert!(
        calls.as_array().unwrap()[..6]
            .iter()
            .all(|call| call["outcome"] == "failed")
    );
    assert_eq!(
        [&calls[6]["result"]["files"], &calls[7]["result"]["text"]],
        [&json!(["docs/forms.md"]), &json!("FORMS\n")]
    );
    assert_eq!(
        project.model.requests()[0]["tools"][0]["function"]["parameters"]["properties"],
        json!({})
    );
    project.configure("capabilities: {read: {risk: read_only, files: {root: ., action: read}}}");
    project.cli("check").exits(2).tells("which no rule allows");
}

#[test]
fn chat_keeps_its_history_and_takes_no_message_for_an_expression() {
    let project = Project::with("steps: {a: {value: 1}}");
    project.skill_file("home/.neo/skills/mine", "MINE");
    project.model.answer(echo_except("broken", says("")));
    let outcome = project
        .pipe(
            "$mine ${{ 1 + 1 }}\r\n\nsecond\n/clear\nthird\nbroken\nnever",
            "chat",
        )
        .exits(1);
    assert_eq!(
        outcome.out,
        "[skill: mine]\nMINE\n\n$mine ${{ 1 + 1 }}\nsecond\nthird\n"
    );
    let lengths: Vec<_> = project
        .model
        .requests()
        .iter()
        .map(|request| request["messages"].as_array().unwrap().len())
        .take(3)
        .collect();
    assert!(lengths == [2, 4, 2] && project.model.count("never") == 0);
    let pieces = ["Str", "eamed"].map(|piece| {
        format!(
            "data: {}\n\n",
            json!({"choices": [{"delta": {"content": piece}}]})
        )
    });
    project.model.answer(move |_| {
        wiremock::ResponseTemplate::new(200)
            .set_body_raw(pieces.concat() + "data: [DONE]\n\n", "text/event-stream")
    });
    assert_eq!(project.cli("chat /mine").exits(0).out, "Streamed\n");
    assert_eq!(project.model.requests().last().unwrap()["stream"], true);
    project.cli("why").tells("mine from");
}
