//! SKILL.md files: loading, the catalog, expansion in messages, `prompt` steps and chat.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{loads_skills, skill_markdown};
use crate::support::{CONSTANT, Project, array, assert_lacks, echo_except, pluck, says};

/// Asserts that a file loads as the read-only skill `probe` with the body "Body.", and returns the
/// skill's description.
#[track_caller]
fn description_of(file: &str) -> Value {
    let project = Project::empty();
    project.write("skills/Probe/SKILL.md", file);

    let skill = project.json("skills show probe");

    assert_eq!(skill["instructions"], "Body.");
    assert_eq!(skill["risk"], "read_only");
    skill["description"].clone()
}

#[test]
fn a_file_loads_however_it_is_written() {
    let from_windows =
        "\u{feff}---\r\nname: ' Probe '\r\ndescription: Use when: asked\r\n---\r\nBody.";
    assert_eq!(description_of(from_windows), "Use when: asked");

    let with_stray_whitespace =
        "\n---\nName: probe\ndescription: >\n  Folded\n  text.\nrisk: destructive\n--- \nBody.";
    assert_eq!(description_of(with_stray_whitespace), "Folded text.");

    let invalid_yaml = indoc! {"
        ---
        description: `code` first,
        and a wrapped line
        license: [
        ---
        Body."};
    assert_eq!(
        description_of(invalid_yaml),
        "`code` first, and a wrapped line"
    );

    let nested_quotes_and_duplicate_key = indoc! {r#"
        ---
        description: "Say "hi""
        name: probe
        name: probe
        ---
        Body."#};
    assert_eq!(
        description_of(nested_quotes_and_duplicate_key),
        r#"Say "hi""#
    );

    let with_dashes_in_a_value = indoc! {"
        ---
        description: |
          Above
          ---
          below
        ---
        Body."};
    assert_eq!(description_of(with_dashes_in_a_value), "Above\n---\nbelow");

    let with_brackets = "---\ndescription: [beta]\n---\nBody.";
    assert_eq!(description_of(with_brackets), "[beta]");

    assert_eq!(description_of("Body."), Value::Null);
}

#[test]
fn the_first_skill_of_a_name_wins_and_a_broken_file_stops_no_other() {
    let project = Project::empty();
    for folder in [
        "skills/.hidden/a",
        "skills/.hidden/a/inner",
        "skills/.git/b",
        ".claude/skills/a",
        ".neo/skills/c",
        "home/.agents/skills/c",
        "home/.cursor/skills/d",
    ] {
        project.write_skill_file(folder, "Body.");
    }
    project.write("skills/latin/SKILL.md", b"caf\xe9");
    project.write("home/secret", "Secret.");
    project.link("skills/cycle", project.root().join("skills"));
    project.link("skills/outside/SKILL.md", "/etc/passwd");

    project
        .cli("skills list")
        .exits(0)
        .prints("skills/latin/SKILL.md")
        .prints("skills/outside/SKILL.md");

    let skills = project.list("skills list");
    assert_eq!(pluck(&skills, "/id"), ["a", "c", "d"]);
    assert_eq!(skills[0]["path"], "skills/.hidden/a");
    assert_eq!(skills[1]["path"], ".neo/skills/c");

    let catalog = project.cli("compose catalog --base Base.").exits(0).stdout;
    assert!(
        catalog.starts_with("Base.\n\n# Available skills\n"),
        "{catalog}"
    );
    assert!(catalog.ends_with("- `$d` — About d.\n"), "{catalog}");
    assert_lacks(&catalog, "Body");
}

#[test]
fn a_message_gains_the_skills_that_it_names() {
    let project = Project::empty();
    project.write_skill_file("skills/a", "A, see $b.");
    project.write_skill_file("skills/b", "B costs $1 {{ x }}.");
    project.write_skill_file("skills/c", "Do $ARGUMENTS now.");
    let expand = |message: &str| {
        let composed = project.cli_with_arg("compose message --json", message);
        composed.exits(0).json()["text"].clone()
    };

    assert_eq!(
        expand("$A, $a and $ab"),
        "[skill: a]\nA, see $b.\n\n$A, $a and $ab"
    );
    assert_eq!(
        expand("/B  x $a "),
        "[skill: b]\nB costs $1 {{ x }}.\n\nArguments:\nx $a"
    );
    assert_eq!(expand("/c it"), "[skill: c]\nDo it now.");
    assert_eq!(
        expand("/etc/hosts and me@skills:x"),
        "/etc/hosts and me@skills:x"
    );
    project
        .cli("compose message /d")
        .exits(2)
        .prints("no skill `d`");

    project.write("stipule.yaml", "features: {skills: false}");
    assert_eq!(expand("/c $a"), "/c $a");
    assert_eq!(project.cli("compose catalog").stdout, "");
}

#[test]
fn lint_applies_the_strict_rules() {
    let project = Project::empty();
    project.write_skill_file("skills/good-1", "Body.");
    project
        .cli("skills lint")
        .exits(0)
        .prints("1 SKILL.md file: no errors");
    let refuse = |file: &str| {
        project.write("skills/bad/SKILL.md", file);
        project.cli("skills lint skills/bad").exits(1)
    };
    let with_line = |line: &str| {
        formatdoc! {"
            ---
            name: bad
            {line}
            ---"}
    };

    refuse(&skill_markdown("Bad--name", "")).prints("single hyphens");
    refuse(&skill_markdown("other", "")).prints("does not match the name of its folder");
    refuse(&skill_markdown(&"a".repeat(65), "")).prints("65 characters");

    let long_description = format!("description: {}", "a".repeat(1025));
    refuse(&with_line(&long_description)).prints("1025 characters");
    refuse(&with_line("descriptoin: A.")).prints("did you mean `description`");
    refuse(&with_line("description: Use when: asked")).prints("SKILL.md:3");
    refuse("Body.").prints("no frontmatter");
}

#[test]
fn a_plain_skill_is_a_step_until_it_gains_a_contract_and_never_comes_from_home() {
    let project = Project::with_workflow(indoc! {r#"
        steps:
          a:
            skill: ns:skill:haiku
            with:
              task: '{"text": "A pond"}'
    "#});
    let haiku = skill_markdown("ns:skill:haiku", "Write.");

    project.write("home/.claude/skills/haiku/SKILL.md", &haiku);
    project.cli("check").exits(2).prints("no skill");

    // A plain skill's answer is text, even if it looks like JSON.
    project.write(".claude/skills/haiku/SKILL.md", &haiku);
    let run = project.json("run flow");
    assert_eq!(run["steps"]["a"]["output"]["text"], r#"{"text": "A pond"}"#);
    assert_eq!(project.system_prompt(0), "Write.");
    assert_eq!(project.model.count("response_format"), 0);
    project
        .cli("skills publish ns:skill:haiku")
        .exits(2)
        .prints("plain skill");

    let contract = indoc! {"
        id: haiku
        version: 1
        input_schema: {}
        output_schema: {}
    "};
    let workflow = indoc! {"
        steps:
          a:
            skill: haiku
            with: {lines: 3}
    "};
    project.write(".claude/skills/haiku/skill.yaml", contract);
    project.write_workflow("flow", workflow);
    let run = project.json("run flow");
    assert_eq!(run["steps"]["a"]["output"], json!({"lines": 3}));
    project.cli("compose catalog").prints("`$ns:skill:haiku`");
}

#[test]
fn a_prompt_expands_only_its_authors_text_and_is_pinned_to_it() {
    let project = Project::with_workflow(indoc! {r#"
        steps:
          gate: {approval: Go?}
          a:
            needs: gate
            prompt: Use $own on ${{ input.text }} ${{ "$other" }}
            output_schema: Answer
          b:
            needs: a
            prompt: /own ${{ input.text }}
    "#});
    project.write(
        "schemas/Answer.json",
        r#"{"properties": {"n": {"type": "integer"}}}"#,
    );
    project.write_skill_file("skills/own", "OWN");
    project.write_skill_file("skills/other", "OTHER");
    project.model.answer(|_| says(r#"{"n": 1}"#));
    project.cli("run flow --set text=$other").exits(3);
    project.remove("skills/own/SKILL.md");
    project.remove("schemas/Answer.json");

    let run = project.json("approve last");

    assert_eq!(run["steps"]["a"]["output"], json!({"n": 1}));
    let expected_prompts = [
        "[skill: own]\nOWN\n\nUse $own on $other $other",
        "[skill: own]\nOWN\n\nArguments:\n$other",
    ];
    assert_eq!(
        pluck(&project.model.requests(), "/messages/1/content"),
        expected_prompts
    );
    project
        .cli("why last a")
        .prints("own from skills/own/SKILL.md, digest");
}

#[test]
fn the_skill_tool_needs_no_grant_and_stays_inside_a_skills_folder() {
    let project = Project::with_workflow(indoc! {"
        steps:
          a:
            prompt: Go.
            capabilities: [read]
            scope:
              read: {path: fixed}
    "});
    project.configure(indoc! {"
        capabilities:
          read:
            risk: read_only
            files: {root: ., action: read}
        policy: [{allow: read}]
    "});
    project.write_skill_file("skills/pdf", "BODY");
    project.write("skills/pdf/docs/forms.md", "FORMS\n");
    project.write("skills/pdf/.env", "SECRET\n");
    project.write(".atskills/unnamed/SKILL.md", "SECRET");
    project.write_skill_file("skills/linked", "BODY");
    project.link("skills/linked/link", "../../stipule.yaml");
    project.model.answer(loads_skills(&[
        json!({"skill": "pdf", "file": ".env"}),
        json!({"skill": "linked", "file": "link"}),
        json!({"skill": "pdf", "file": "../../stipule.yaml"}),
        json!({"skill": "pdf", "file": "/etc/passwd"}),
        json!({"skill": "unnamed"}),
        json!({"skill": "gh:Some/Where"}),
        // Only the last two calls are allowed.
        json!({"skill": "PDF"}),
        json!({"skill": "pdf", "file": "docs/forms.md"}),
    ]));

    project.cli("run flow").exits(0);

    let decision = &project.last_decisions()[0];
    let (refused, allowed) = array(&decision["calls"]).split_at(6);
    assert_eq!(pluck(refused, "/outcome"), ["failed"; 6]);
    assert_eq!(allowed[0]["result"]["files"], json!(["docs/forms.md"]));
    assert_eq!(allowed[1]["result"]["text"], "FORMS\n");

    // The step's other tool is still subject to its scope and to policy.
    let read_tool = &project.model.requests()[0]["tools"][0]["function"];
    assert_eq!(read_tool["parameters"]["properties"], json!({}));
    project.edit("stipule.yaml", "policy: [{allow: read}]", "");
    project
        .cli("check")
        .exits(2)
        .prints("which no policy rule allows");
}

/// Creates a project whose user has the skill `mine` in their home folder.
fn project_for_chat() -> Project {
    let project = Project::with_workflow(CONSTANT);
    project.write_skill_file("home/.neo/skills/mine", "MINE");
    project
}

#[test]
fn chat_keeps_its_history_and_takes_no_message_for_an_expression() {
    let project = project_for_chat();
    project.model.answer(echo_except("broken", says("")));
    let typed = "$mine ${{ 1 + 1 }}\r\n\nsecond\n/clear\nthird\nbroken\nnever";

    let outcome = project.pipe(typed, "chat").exits(1);

    let replies = indoc! {"
        [skill: mine]
        MINE

        $mine ${{ 1 + 1 }}
        second
        third
    "};
    assert_eq!(outcome.stdout, replies);
    let requests = project.model.requests();
    let message_count = |index: usize| array(&requests[index]["messages"]).len();
    assert_eq!(message_count(0), 2);
    assert_eq!(message_count(1), 4);
    assert_eq!(message_count(2), 2, "`/clear` empties the history");
    assert_eq!(project.model.count("never"), 0);
}

#[test]
fn chat_streams_its_reply_and_records_the_skills_that_it_used() {
    let project = project_for_chat();
    let events = indoc! {r#"
        data: {"choices":[{"delta":{"content":"Str"}}]}

        data: {"choices":[{"delta":{"content":"eamed"}}]}

        data: [DONE]

    "#};
    let reply = ResponseTemplate::new(200).set_body_raw(events, "text/event-stream");
    project.model.answer(move |_| reply.clone());

    let outcome = project.cli("chat /mine").exits(0);

    assert_eq!(outcome.stdout, "Streamed\n");
    assert_eq!(project.model.requests().last().unwrap()["stream"], true);
    project.cli("why").prints("mine from");
}
