//! Placeholders, comments and spaces that would change a text without a word.

use serde_json::json;

use super::assert_refused;
use crate::support::{Project, says};

const INPUT: &str =
    "input_schema: {type: object, required: [text], properties: {text: {type: string}}}";

fn with_step(step: &str) -> Project {
    Project::with(&format!("{INPUT}\nsteps:\n  a:\n    {step}\n"))
}

fn with_template(template: &str) -> Project {
    let project = with_step("{skill: echo, with: '${{ input }}'}");
    project.skill("prompt: prompt.j2");
    project.write("skills/echo/prompt.j2", template);
    project
}

/// Runs the workflow, and returns the user's turn.
fn asked(project: &Project) -> String {
    project.model.answer(|_| says(r#"{"text": "ok"}"#));
    project.cli("run flow --set text=5").exits(0);

    let request = project.model.requests().pop().unwrap();
    request["messages"].as_array().unwrap().last().unwrap()["content"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn another_tools_placeholder_is_refused_wherever_an_expression_can_stand() {
    for placeholder in [
        "{{ text }}",
        "{{input.text}}",
        "${input.text}",
        "{input.text}",
        "{text}",
        "{{ inputs.text }}",
    ] {
        for step in [
            "prompt: Say X",
            "approval: Say X",
            "value: Say X",
            "{skill: echo, with: {text: 'X'}}",
            "value: 1\noutput: Say X",
        ] {
            assert_refused(
                &with_step(&step.replace('X', placeholder)),
                "write `${{ input.text }}`",
            );
        }
    }
    assert_refused(
        &with_step("value: {input.text}"),
        "write `${{ input.text }}`",
    );
    assert_refused(&with_step("value: input.text"), "write `${{ input.text }}`");
    assert_refused(
        &with_step("prompt: Hello {{ customer }}"),
        "write `${{ input.customer }}`",
    );
    assert_refused(
        &with_step("prompt: Hello {% if a %}you{% endif %}"),
        "not a Jinja template",
    );
}

#[test]
fn a_text_can_talk_about_braces() {
    let project = with_step(
        r#"prompt: "Explain ${{ '{{ text }}' }}, {\"a\": {\"b\": 1}}, ${HOME} and {other}.""#,
    );
    assert_eq!(
        asked(&project),
        r#"Explain {{ text }}, {"a": {"b": 1}}, ${HOME} and {other}."#
    );

    with_step("value: [input.txt, 'Dear {{ first_name }}']")
        .cli("check --deny-warnings")
        .exits(0);
}

#[test]
fn a_template_refuses_a_workflows_syntax_and_can_still_write_dollars() {
    assert_refused(
        &with_template("It costs ${{ input.text }}."),
        "`{{ '$' }}{{ input.text }}`",
    );
    assert_refused(&with_template("Say {text}."), "write `{{ input.text }}`");

    let project = with_template(
        "{{ '$' }}{{ input.text.strip() }} {% raw %}${{ input.text }} {text}{% endraw %}",
    );
    assert_eq!(asked(&project), "$5 ${{ input.text }} {text}");
}

#[test]
fn a_placeholder_in_instructions_is_refused_unless_it_is_code() {
    let project = with_step("{skill: echo, with: '${{ input }}'}");
    for instructions in ["Echo {{ input.text }}.", "Echo {text}.", "```\n{text}\n```"] {
        project.write("skills/echo/instructions.md", instructions);
        assert_refused(&project, "never filled in");
    }

    project.write(
        "skills/echo/instructions.md",
        "Keep `{{ text }}` and {other} or {{ other }}.\n```\nprint(f'{text}') {{ name }}\n```",
    );
    project.cli("check --deny-warnings").exits(0);
}

#[test]
fn a_comment_that_cuts_a_value_is_refused() {
    for step in [
        "prompt: You are our #1 agent. Answer ${{ input.text }}",
        "prompt: Read ticket # ${{ input.text }}",
        "prompt: Post it to #general",
        "approval: Close #${{ input.text }}?",
        "value: Order #123 is late",
        "value: #${{ input.text }}",
    ] {
        assert_refused(&with_step(step), "put the value in quotes");
    }

    for step in [
        "prompt: Hello. # A greeting.",
        "prompt: Hello.  #1",
        "value: ${{ input.text }} # or ${{ input }}",
    ] {
        with_step(step).cli("check --deny-warnings").exits(0);
    }
    assert_eq!(
        asked(&with_step("prompt: |\n      Our #1: ${{ input.text }}")).trim(),
        "Our #1: 5"
    );
}

#[test]
fn a_no_break_space_is_named_where_yaml_needs_a_space() {
    for step in [
        "value:_1",
        "value: _1",
        "value:\n      a:_1",
        "value:\n    __a: 1",
        "value: 1\n____when: true",
        "value: {a:_1}",
        "value:\n    -_1",
    ] {
        assert_refused(
            &with_step(&step.replace('_', "\u{a0}")),
            "no-break space (U+00A0)",
        );
    }

    let project = with_step("prompt: Note:\u{a0}dix\u{a0}euros\u{a0}!");
    assert_eq!(asked(&project), "Note:\u{a0}dix\u{a0}euros\u{a0}!");
}

#[test]
fn a_name_may_have_any_letters() {
    let project = Project::with(
        "input_schema: {type: object, required: [größe], properties: {größe: {type: integer}}}
steps: {a: {value: '${{ input.größe + 1 }}'}}
output: ${{ steps.a.output }}",
    );
    assert_eq!(
        project.cli("run flow --set größe=1").exits(0).json(),
        json!(2)
    );
}
