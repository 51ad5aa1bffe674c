//! Tests of finding the answer in the many forms that real models give it.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Returns a schema in which every property is optional.
fn contact() -> Schema {
    let document = json!({
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "city": {"type": "string"},
            "address": {"type": "object", "properties": {"post_code": {"type": "string"}}},
        },
    });
    Schema::new(document).unwrap()
}

fn answer(reply: &str, schema: Option<&Schema>) -> Result<Value, Violations> {
    let (_, text) = split_reasoning(reply);
    parse(text, schema)
}

#[test]
fn the_one_value_that_is_meant_is_found() {
    for reply in [
        "```json\n{\"city\": \"Oslo\"}\n```",
        "Here:\r\n```JSON\r\n{\"city\": \"Oslo\"}\r\n```\r\nDone.",
        "Here is the \"answer\": {\"city\": \"Oslo\"} I hope that it helps [1].",
        "As {user} asked [see above]: \
         {\"city\": \"Oslo\", \"explanation\": \"a } or ``` in text\"}",
        "<think>A draft: {\"city\": \"Bergen\"}\n</think>\n\n{\"city\": \"Oslo\"}",
        "<think>\n\n</think>\n\n<thinking>Hm.</thinking>{\"city\": \"Oslo\"}",
        "The template opened this. {\"city\": \"Bergen\"}\n</think>\n{\"city\": \"Oslo\"}",
        "A 5\" nail. {\"city\": \"Bergen\"}?</thinking>It is {\"city\": \"Oslo\"}",
        "Okay.\n<THINK>{\"city\": \"Bergen\"}</THINK>\n{\"city\": \"Oslo\"}",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant\
         <|channel|>final<|message|>{\"city\": \"Oslo\"}",
        "[THINK]Hm.[/THINK]{\"city\": \"Oslo\"}",
    ] {
        assert_eq!(
            answer(reply, Some(&contact())).unwrap(),
            json!({"city": "Oslo"}),
            "{reply}"
        );
    }
    assert_eq!(answer("{}", Some(&contact())).unwrap(), json!({}));
}

#[test]
fn a_broken_ambiguous_or_misplaced_answer_is_invalid() {
    for reply in [
        "",
        "{\"address\": {\"post_code\": \"1\"}",
        "Here: {\"address\": {\"post_code\": \"1\"},}",
        "{'city': 'Bergen'} or rather {\"city\": \"Oslo\"}",
        "{\"city\": \"Bergen\"} {\"city\": \"Oslo\"}",
        "```json\n{\"city\": \"Bergen\"}\n```\nNo: {\"city\": \"Oslo\"}",
        "Both: [{\"city\": \"Bergen\"}, {\"city\": \"Oslo\"}]",
        "<think>It may be {\"city\": \"Bergen\"}",
        "<think>{\"city\": \"Bergen\"}</think>",
        "{\"result\": {\"city\": \"Oslo\"}}",
        "{\"name\": \"Ann\", \"details\": {\"city\": \"Oslo\"}}",
        "{\"name\": \"Ann\", \"City\": \"Oslo\"}",
        "{\"address\": {\"postCode\": \"1\"}}",
        "Maybe {\"city\": \"Bergen\"}? No.</think>I cannot tell.",
        "Maybe {\"city\": \"Bergen\"}? No. </think> I cannot tell.",
        "I cannot answer: the template {} was empty.",
        "{\"name\": \"Ann\", \"post_code\": \"1\"}",
        "{\"name\": \"Ann\", \"data\": {\"results\": [{\"city\": \"Oslo\"}]}}",
        "I will look it up. {\"name\": \"lookup\", \"args\": {\"id\": 7}}",
        "{\"town\": \"Oslo\"}",
        "{\"name\": \"lookup\", \"arguments\": {\"id\": 7}}",
        "<tool_call>\n{\"name\": \"lookup\"}\n</tool_call>",
    ] {
        assert!(answer(reply, Some(&contact())).is_err(), "{reply}");
    }
}

#[test]
fn a_text_answer_is_neither_reasoning_nor_a_tool_call() {
    for reply in [
        "<think>Hm.</think>\n\nHello.",
        "Hm.</think>Hello.",
        "<|START_THINKING|>Hm.<|END_THINKING|>Hello.",
    ] {
        assert_eq!(answer(reply, None).unwrap(), json!({"text": "Hello."}));
    }
    for reply in [
        "<tool_call>{\"name\": \"lookup\"}</tool_call>",
        "Let me look that up. <tool_call>{\"name\": \"lookup\"}</tool_call>",
        "Let me check. <tool_call>\n{\"name\": \"lookup\"}\n</tool_call>",
        "Let me check.<tool_call>lookup\n<arg_key>id</arg_key>",
        "[{\"name\": \"lookup\", \"arguments\": {}}]",
        "{\"tool_calls\": [{\"function\": {\"name\": \"lookup\", \"arguments\": \"{}\"}}]}",
        "[TOOL_CALLS]lookup[ARGS]{}",
        "{\"name\": \"lookup\", \"parameters\": {}}",
    ] {
        assert!(answer(reply, None).is_err(), "{reply}");
    }
    for reply in [
        "Qwen ends its thoughts with </think> and begins a call with `<tool_call>{`.",
        "It writes <think>so</think>, and then answers.",
        "<verdict>yes</verdict>\n<reasoning>Because.</reasoning>",
        "Send {\"name\": \"lookup\", \"arguments\": {}} to call it.",
        "Like this:\n```\n<think>\n</think>\n<tool_call>{}</tool_call>\n```",
    ] {
        assert_eq!(answer(reply, None).unwrap(), json!({"text": reply}));
    }
}

#[test]
fn brackets_in_a_sentence_are_not_a_list() {
    let numbers = Schema::new(json!({"type": "array", "items": {"type": "integer"}})).unwrap();
    for reply in [
        "As the ticket says [1], there are none.",
        "I could not read it.\n- [ ] try again",
    ] {
        assert!(answer(reply, Some(&numbers)).is_err(), "{reply}");
    }
    for reply in [
        "They are: [1].",
        "Here you are.\n[1]\nBye.",
        "Here: ```json [1]```",
        "[1] is the list.",
    ] {
        assert_eq!(
            answer(reply, Some(&numbers)).unwrap(),
            json!([1]),
            "{reply}"
        );
    }
}

/// Generates text that is made of everything that the parser looks for.
fn tricky_text() -> impl Strategy<Value = String> {
    let pieces = vec![
        "{",
        "}",
        "[",
        "]",
        "\"",
        "\\",
        "```",
        "\n",
        "<think>",
        "</think>",
        "<tool_call>",
        "ö",
        " ",
    ];
    prop::collection::vec(prop::sample::select(pieces), 0..12).prop_map(|pieces| pieces.concat())
}

fn seeded_config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        cases: 1000,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn a_valid_answer_survives_whatever_its_strings_hold(
        city in tricky_text(),
        reasoning in tricky_text(),
    ) {
        let expected = json!({"city": city});
        let reasoning = reasoning.replace("</think>", "");

        for reply in [
            format!("{expected}"),
            format!("<think>{reasoning}</think>\n{expected:#}"),
            format!("Sure. {expected} Bye."),
        ] {
            let parsed = answer(&reply, Some(&contact())).ok();
            prop_assert_eq!(parsed, Some(expected.clone()), "{}", reply);
        }
    }
}
