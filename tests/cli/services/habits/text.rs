//! Placeholders, comments and spaces that would silently change a text.

use indoc::{formatdoc, indoc};
use serde_json::json;

use super::assert_refused;
use crate::support::{Project, TEXT_SCHEMA, last_message, outputs_text, string};

const ECHO_STEP: &str = "{skill: echo, with: '${{ input }}'}";

/// Creates a project whose input has a `text`, and whose only step has these keys.
///
/// Only the first line of `step` is indented here, by four spaces.
fn with_step(step: &str) -> Project {
    Project::with_workflow(&formatdoc! {"
        input_schema: {TEXT_SCHEMA}
        steps:
          a:
            {step}
    "})
}

/// Creates a project whose skill has this prompt template.
fn with_template(template: &str) -> Project {
    let project = with_step(ECHO_STEP);
    project.write_skill("prompt: prompt.j2");
    project.write("skills/echo/prompt.j2", template);
    project
}

/// Runs the workflow on the text `5`, and returns the user's message to the model.
fn prompt_sent(project: &Project) -> String {
    project.model.answer(|_| outputs_text("ok"));
    project.cli("run flow --set text=5").exits(0);

    let request = project.model.requests().pop().unwrap();
    string(&last_message(&request)["content"]).to_owned()
}

#[test]
fn another_tools_placeholder_is_refused_wherever_an_expression_can_stand() {
    let advice = "write `${{ input.text }}`";

    for placeholder in [
        "{{ text }}",
        "{{input.text}}",
        "${input.text}",
        "{input.text}",
        "{text}",
        "{{ inputs.text }}",
    ] {
        for step in [
            format!("prompt: Say {placeholder}"),
            format!("approval: Say {placeholder}"),
            format!("value: Say {placeholder}"),
            format!("{{skill: echo, with: {{text: '{placeholder}'}}}}"),
            format!("value: 1\noutput: Say {placeholder}"),
        ] {
            assert_refused(&with_step(&step), advice);
        }
    }

    assert_refused(&with_step("value: {input.text}"), advice);
    assert_refused(&with_step("value: input.text"), advice);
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
    let in_prompt = with_step(
        r#"prompt: "Explain ${{ '{{ text }}' }}, {\"a\": {\"b\": 1}}, ${HOME} and {other}.""#,
    );
    assert_eq!(
        prompt_sent(&in_prompt),
        r#"Explain {{ text }}, {"a": {"b": 1}}, ${HOME} and {other}."#
    );

    let in_value = with_step("value: [input.txt, 'Dear {{ first_name }}']");
    in_value.cli("check --deny-warnings").exits(0);
}

#[test]
fn a_template_refuses_a_workflows_syntax_and_can_still_write_dollar_signs() {
    assert_refused(
        &with_template("It costs ${{ input.text }}."),
        "`{{ '$' }}{{ input.text }}`",
    );
    assert_refused(&with_template("Say {text}."), "write `{{ input.text }}`");

    let escaped = with_template(
        "{{ '$' }}{{ input.text.strip() }} {% raw %}${{ input.text }} {text}{% endraw %}",
    );
    assert_eq!(prompt_sent(&escaped), "$5 ${{ input.text }} {text}");
}

#[test]
fn a_placeholder_in_instructions_is_refused_unless_it_is_code() {
    let project = with_step(ECHO_STEP);

    for instructions in ["Echo {{ input.text }}.", "Echo {text}.", "```\n{text}\n```"] {
        project.write("skills/echo/instructions.md", instructions);
        assert_refused(&project, "never filled in");
    }

    let with_code = indoc! {"
        Keep `{{ text }}` and {other} or {{ other }}.
        ```
        print(f'{text}') {{ name }}
        ```"};
    project.write("skills/echo/instructions.md", with_code);
    project.cli("check --deny-warnings").exits(0);
}

#[test]
fn a_comment_that_cuts_a_value_short_is_refused() {
    for cut_short in [
        "prompt: You are our #1 agent. Answer ${{ input.text }}",
        "prompt: Read ticket # ${{ input.text }}",
        "prompt: Post it to #general",
        "approval: Close #${{ input.text }}?",
        "value: Order #123 is late",
        "value: #${{ input.text }}",
    ] {
        assert_refused(&with_step(cut_short), "put the value in quotes");
    }

    for real_comment in [
        "prompt: Hello. # A greeting.",
        "prompt: Hello.  #1",
        "value: ${{ input.text }} # or ${{ input }}",
    ] {
        with_step(real_comment)
            .cli("check --deny-warnings")
            .exits(0);
    }

    let block_scalar = with_step("prompt: |\n      Our #1: ${{ input.text }}");
    assert_eq!(prompt_sent(&block_scalar).trim(), "Our #1: 5");
}

#[test]
fn a_no_break_space_is_named_where_yaml_needs_a_space() {
    // Each underscore stands for a no-break space.
    for step in [
        "value:_1",
        "value: _1",
        "value:\n      a:_1",
        "value:\n    __a: 1",
        "value: 1\n____when: true",
        "value: {a:_1}",
        "value:\n    -_1",
    ] {
        let project = with_step(&step.replace('_', "\u{a0}"));
        assert_refused(&project, "no-break space (U+00A0)");
    }

    let inside_a_text = with_step("prompt: Note:\u{a0}dix\u{a0}euros\u{a0}!");
    assert_eq!(
        prompt_sent(&inside_a_text),
        "Note:\u{a0}dix\u{a0}euros\u{a0}!"
    );
}

#[test]
fn a_name_may_have_any_letters() {
    let project = Project::with_workflow(indoc! {"
        input_schema:
          type: object
          required: [größe]
          properties:
            größe: {type: integer}
        steps:
          a:
            value: ${{ input.größe + 1 }}
        output: ${{ steps.a.output }}
    "});

    let output = project.cli("run flow --set größe=1").exits(0).json();

    assert_eq!(output, json!(2));
}
