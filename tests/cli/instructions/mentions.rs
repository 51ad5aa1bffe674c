//! Every way to name a skill gets the same version, is recorded, and takes part in rollouts.

use indoc::indoc;
use serde_json::{Value, json};

use super::{loads_skills, skill_markdown};
use crate::support::{Project, array, batch_input, echo_except, mentions, pluck, says};

/// A way in which a workflow gets the skill `guide` into a conversation.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Dollar,
    Slash,
    Address,
    Tool,
    LanguageTool,
    LanguageBody,
}

const WAYS: [Way; 6] = [
    Way::Dollar,
    Way::Slash,
    Way::Address,
    Way::Tool,
    Way::LanguageTool,
    Way::LanguageBody,
];

/// A project with `guide` published as 1.0.0 ("OLD") and as 1.0.1 ("NEW").
struct Shop {
    project: Project,
    way: Way,
}

impl Shop {
    fn new(way: Way) -> Self {
        let prompt = match way {
            Way::Dollar => "Use $guide on",
            Way::Slash => "/guide",
            Way::Address => "Use @skills:guide on",
            _ => "Look at",
        };
        let mut workflow = format!("steps:\n  a:\n    prompt: {prompt} ${{{{ input.text }}}}\n");
        if matches!(way, Way::LanguageTool | Way::LanguageBody) {
            workflow += "    skills: []\n    needs: [stack]\n";
            workflow += "  stack: {language_skills: {context: stack.md}}\n";
        }

        let project = Project::with_workflow(&workflow);
        project.unpack(indoc! {r#"
            ==> stack.md
            ---
            tech_stack: [go]
            ---
            ==> .agentic.json
            {"profiles": [{"name": "go", "detect": ["go"], "skills": ["guide"]}]}
        "#});
        match way {
            Way::Tool | Way::LanguageTool => {
                project
                    .model
                    .answer(loads_skills(&[json!({"skill": "guide"})]));
            }
            Way::LanguageBody => project.edit("stipule.yaml", "retries: 0", "features: []"),
            _ => {}
        }

        let shop = Self { project, way };
        shop.publish("1.0.0", "OLD");
        shop.publish("1.0.1", "NEW");
        shop
    }

    fn publish(&self, version: &str, body: &str) {
        let folder = if self.way == Way::Address {
            ".atskills/guide"
        } else {
            "skills/guide"
        };
        let descriptor = format!("{{id: guide, version: {version}, mode: text}}");
        self.project
            .write(&format!("{folder}/skill.yaml"), descriptor);
        self.project
            .write(&format!("{folder}/SKILL.md"), skill_markdown("guide", body));
        self.project.cli("skills publish guide").exits(0);
    }

    /// Runs the workflow once, and returns the body that its model was last sent.
    fn body_sent(&self, options: &str) -> &'static str {
        self.project
            .cli(&format!("run flow --set text=hi {options}"))
            .exits(0);
        let request = self.project.model.requests().pop().unwrap();
        match (mentions(&request, "OLD"), mentions(&request, "NEW")) {
            (true, false) => "OLD",
            (false, true) => "NEW",
            _ => panic!("{:?}: {request}", self.way),
        }
    }

    fn send_traffic(&self, runs: usize) {
        let input = batch_input((0..runs).map(|run| format!("run {run}")));
        self.project.pipe(&input, "run flow --batch -");
    }

    fn decisions_of(&self, version: &str) -> Vec<Value> {
        self.project
            .list(&format!("decisions --skill guide@{version}"))
    }
}

#[test]
fn each_way_follows_promotions_rollbacks_and_use() {
    for way in WAYS {
        let shop = Shop::new(way);
        assert_eq!(shop.body_sent(""), "OLD", "{way:?}");
        assert_eq!(shop.body_sent("--working-copy"), "NEW", "{way:?}");

        shop.project.cli("rollout promote guide@1.0.1").exits(0);
        assert_eq!(shop.body_sent(""), "NEW", "{way:?}");

        shop.project.cli("rollout rollback guide").exits(0);
        assert_eq!(shop.body_sent(""), "OLD", "{way:?}");
        assert_eq!(shop.body_sent("--use guide@1.0.1"), "NEW", "{way:?}");
        shop.project.cli("skills list").prints("rolled back");
        shop.project
            .cli("skills show guide")
            .prints("1.0.1 (rolled back)");

        let arms = pluck(&shop.decisions_of("1.0.1"), "/other_skills/0/arm");
        assert_eq!(arms, ["forced", "stable", "working_copy"], "{way:?}");
        assert_eq!(shop.decisions_of("1.0.0").len(), 2, "{way:?}");
        shop.project.cli("why").prints("guide@1.0.1 (forced)");
    }
}

#[test]
fn each_way_gives_a_canary_traffic_and_samples() {
    for way in WAYS {
        let shop = Shop::new(way);
        let start = "rollout start guide@1.0.1 --stages 50 --skip-eval --metric good";
        shop.project.cli(start).exits(0);

        shop.send_traffic(60);

        let mut scores = String::new();
        for (version, body, value) in [("1.0.0", "OLD", 1), ("1.0.1", "NEW", 0)] {
            let decisions = shop.decisions_of(version);
            assert_eq!(decisions.len(), shop.project.model.count(body), "{way:?}");
            for decision in decisions {
                let score =
                    json!({"run": decision["run"], "step": "a", "metric": "good", "value": value});
                scores += &format!("{score}\n");
            }
        }
        shop.project.pipe(&scores, "feedback --batch -").exits(0);

        let status = shop.project.json("rollout status guide");
        assert_eq!(status["state"], "rolled_back", "{way:?}: {status}");
    }
}

#[test]
fn each_way_tries_a_candidate_in_shadow() {
    for way in WAYS {
        let shop = Shop::new(way);
        let start = "rollout start guide@1.0.1 --stages shadow,50 --min-samples 1 --skip-eval";
        shop.project.cli(start).exits(0);

        shop.send_traffic(1);

        let shadows = shop.decisions_of("1.0.1");
        assert_eq!(
            pluck(&shadows, "/other_skills/0/arm"),
            ["shadow"],
            "{way:?}"
        );
        assert_eq!(shop.project.model.count("NEW"), 1, "{way:?}");
        assert_eq!(shop.project.model.count("OLD"), 1, "{way:?}");
        assert_eq!(
            shop.project.json("rollout status guide")["stage"],
            50,
            "{way:?}"
        );
    }
}

#[test]
fn a_candidate_that_fails_is_rolled_back_in_the_middle_of_a_batch() {
    let shop = Shop::new(Way::Dollar);
    let refusal = wiremock::ResponseTemplate::new(400);
    shop.project.model.answer(echo_except("NEW", refusal));
    shop.project
        .cli("rollout start guide@1.0.1 --stages 50 --skip-eval")
        .exits(0);

    shop.send_traffic(300);

    assert_eq!(
        shop.project.json("rollout status guide")["state"],
        "rolled_back"
    );
    assert!(shop.project.model.count("NEW") < 60);
}

#[test]
fn a_waiting_run_keeps_the_version_and_the_files_that_its_prompt_named() {
    let shop = Shop::new(Way::Dollar);
    let project = &shop.project;
    project.write_skill_file("skills/plain", "PLAIN");
    project.write("skills/plain/notes.md", "FIRST");
    project.write_workflow(
        "flow",
        indoc! {"
        steps:
          gate: {approval: Go}
          a: {prompt: Use $guide and $plain, needs: [gate]}
    "},
    );
    project
        .model
        .answer(loads_skills(&[json!({"file": "notes.md"})]));
    project.cli("run flow").exits(3);

    project.cli("rollout promote guide@1.0.1").exits(0);
    project.remove("skills/plain");
    project.cli("approve last").exits(0);

    assert_eq!(project.model.count("NEW"), 0);
    assert_eq!(project.model.count("FIRST"), 1);

    project
        .cli("runs fork last --from a --use guide@1.0.1")
        .exits(0);
    assert_eq!(project.model.count("NEW"), 2);
}

#[test]
fn chat_and_compose_get_the_stable_version() {
    let shop = Shop::new(Way::Dollar);
    let project = &shop.project;
    project.model.answer(|_| says("Fine."));

    project.cli("compose message $guide").exits(0).prints("OLD");
    project.pipe("$guide one\ntwo\n", "chat").exits(0);

    assert_eq!(project.model.count("OLD"), 2);
    assert_eq!(project.model.count("NEW"), 0);
    let decisions = shop.decisions_of("1.0.0");
    assert_eq!(decisions.len(), 2);
    assert_eq!(array(&decisions[0]["other_skills"]).len(), 1);
}
