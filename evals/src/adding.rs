//! Making a case of a real decision, and adding it to a file that people also edit.

use serde_json::{Map, Value, json};
use stipule_contracts::yaml::{self, Node};
use stipule_contracts::{Diagnostic, Source};
use stipule_engine::record::Decision;
use stipule_engine::rehearsal::{Fixture, Script};

/// It expects what was decided, so a wrong decision has to be corrected by hand.
pub fn case_of(name: &str, decision: &Decision) -> Value {
    let Script {
        input,
        scope,
        fixtures,
        ..
    } = &decision.script;
    let own = fixtures
        .iter()
        .filter(|it| it.capability != stipule_plan::built_in::SKILL_TOOL);
    let (mut capabilities, mut calls) = (Map::new(), Vec::new());
    for Fixture {
        capability,
        args,
        result,
    } in own.clone()
    {
        match result {
            Ok(given)
                if own
                    .clone()
                    .all(|other| other.capability != *capability || other.result == *result) =>
            {
                capabilities.insert(capability.clone(), given.clone());
            }
            Ok(given) => {
                calls.push(json!({"capability": capability, "args": args, "result": given}))
            }
            Err(failure) => calls
                .push(json!({"capability": capability, "args": args, "error": failure.message})),
        }
    }
    let rest = [
        ("scope", json!(scope)),
        ("capabilities", capabilities.into()),
        ("calls", calls.into()),
    ];
    let rest = rest
        .into_iter()
        .filter(|(_, value)| *value != json!({}) && *value != json!([]));
    let expect = decision
        .error
        .is_none()
        .then(|| ("expect", decision.output.clone()));
    [("name", json!(name)), ("input", input.clone())]
        .into_iter()
        .chain(rest)
        .chain(expect)
        .collect()
}

/// The text with one more case, and all else in it as it was.
pub fn append(document: &Node, case: &Value) -> Result<String, Diagnostic> {
    let (source, cases) = (document.span.source(), document.entry("cases"));
    let (text, mut wanted) = (
        source.text(),
        Some(document.to_json())
            .filter(Value::is_object)
            .unwrap_or(json!({})),
    );
    let listed = cases
        .and_then(|cases| cases.value.list().ok())
        .unwrap_or_default();
    wanted["cases"] = listed
        .iter()
        .map(Node::to_json)
        .chain([case.clone()])
        .collect();
    let in_block = |indent: &str, item: &str| {
        let lines = item.lines().map(|line| {
            if line.is_empty() {
                "\n".to_owned()
            } else {
                format!("{indent}{line}\n")
            }
        });
        let (heading, mut at) = (if cases.is_none() { "cases:\n" } else { "" }, text.len());
        let mut later = document
            .map()
            .into_iter()
            .flatten()
            .skip_while(|(key, _)| *key != "cases")
            .skip(1);
        if let Some((_, next)) = later.next() {
            at = start_of_line(text, next.key.range().start);
            // Comments just above the next key are about that.
            let above = text[..at]
                .split_inclusive('\n')
                .rev()
                .take_while(|it| it.starts_with(['#', '\n']));
            at -= above.map(str::len).sum::<usize>();
        }
        let gap = if at == 0 || text[..at].ends_with('\n') {
            ""
        } else {
            "\n"
        };
        format!(
            "{}{gap}{heading}{}{}",
            &text[..at],
            lines.collect::<String>(),
            &text[at..]
        )
    };
    let in_flow = |end: usize| {
        let at = text.get(..end)?.strip_suffix(']')?.trim_end().len();
        Some(format!(
            "{}{}{case}{}",
            &text[..at],
            if text[..at].ends_with(['[', ',']) {
                ""
            } else {
                ", "
            },
            &text[at..]
        ))
    };
    let first_line = listed
        .first()
        .map(|first| &text[start_of_line(text, first.span.range().start)..]);
    let indent = first_line.map_or("  ", |line| {
        &line[..line.len() - line.trim_start_matches(' ').len()]
    });
    let items = serde_saphyr::to_string(&[case])
        .into_iter()
        .chain([format!("- {case}")]);
    let drafts = cases
        .and_then(|cases| in_flow(cases.value.span.range().end))
        .filter(|_| first_line.is_none_or(|it| !it.trim_start().starts_with('-')));
    // Whatever its style, it must read back as the old cases and the new one.
    let reads_back = |draft: &String| {
        yaml::parse(&Source::new("", draft)).is_ok_and(|read| read.to_json() == wanted)
    };
    drafts
        .into_iter()
        .chain(items.map(|item| in_block(indent, &item)))
        .find(reads_back)
        .ok_or_else(|| {
            let place = cases.map_or(document, |cases| &cases.value);
            place
                .invalid("a case cannot be added to this")
                .help(format!("add it by hand: {case}"))
        })
}

fn start_of_line(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |end| end + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_case_is_added_to_any_style_of_file_and_nothing_is_lost() {
        let case = json!({"name": "no: 1", "input": {"a": "004", "b": "yes", "c": " two\n\nlines\n", "d": "${{ x }}"}});
        for text in [
            "",
            "# Mine.",
            "cases:\n",
            "cases: []\nthresholds: {}",
            "cases:\n- input: [1]\n\n# Strict.\nthresholds: {}\n",
            "thresholds: {}\ncases:\n    -   input: |\n          text\n    # More to come.",
            "{\"cases\": [\n {\"input\": 1}\n]}",
        ] {
            let added = append(&yaml::parse(&Source::new("", text)).unwrap(), &case).unwrap();
            let cases = yaml::parse(&Source::new("", &added)).unwrap().to_json()["cases"].take();
            assert_eq!(cases.as_array().unwrap().last(), Some(&case), "{added}");
            let mut kept = added.chars();
            assert!(
                text.chars().all(|old| kept.any(|new| new == old)),
                "{added}"
            );
        }
    }
}
