//! Finding the reads that would ignore what a person has corrected in an approval.

use serde_json::Value;
use stipule_source::{Code, Diagnostic, Report};

use super::dependencies::Dependencies;
use crate::Workflow;
use crate::expression::{Expression, Form, Formula, Place, TypeEnv};
use crate::workflow::Task;

/// A place whose value an approval offers for correction.
struct Offer {
    original: Place,
    /// The keys that lead to its correction within the approval's `value`.
    keys: Vec<Value>,
}

/// Reports each step after an approval, and the `output`, if it reads only the uncorrected value.
pub(super) fn check(
    workflow: &Workflow,
    dependencies: &Dependencies,
    env: &TypeEnv<'_>,
    report: &Report,
) {
    for (approval, (name, step)) in workflow.steps.iter().enumerate() {
        // A loop has one correction for each item, and none that stands for a shared value.
        let mut offers = Vec::new();
        if let Some(Task::Approval(review)) = &step.task
            && let Some(edit) = &review.edit
            && step.options.for_each.is_none()
        {
            find_offers(&edit.value, &[], &mut offers);
        }
        if offers.is_empty() {
            continue;
        }

        let mut is_later = vec![false; workflow.steps.len()];
        for &index in &dependencies.order {
            let mut needs = dependencies.needs(index);
            is_later[index] = needs.any(|need| need == approval || is_later[need]);
            if !is_later[index] || index == approval {
                continue;
            }

            // A step that runs only without the approval has no correction to read.
            let later = &workflow.steps[index];
            let when = later.options.when.as_ref();
            if when.is_none_or(|when| env.when(when).may_have_succeeded(name)) {
                check_reader(&later.expressions(), name, &offers, report);
            }
        }
        if let Some(output) = &workflow.output {
            check_reader(&output.expressions(), name, &offers, report);
        }
    }
}

fn find_offers(formula: &Formula, keys: &[Value], offers: &mut Vec<Offer>) {
    let below = |key: Value| [keys, &[key]].concat();
    match &formula.form {
        Form::Expression(expression) => {
            if let Some(original) = expression.as_place() {
                let keys = keys.to_vec();
                offers.push(Offer { original, keys });
            }
        }
        Form::List(items) => {
            for (index, item) in items.iter().enumerate() {
                find_offers(item, &below(index.into()), offers);
            }
        }
        Form::Map(fields) => {
            for (name, (_, field)) in fields {
                find_offers(field, &below(name.as_str().into()), offers);
            }
        }
        Form::Invalid => {}
    }
}

fn check_reader(expressions: &[&Expression], approval: &str, offers: &[Offer], report: &Report) {
    let mut places = Vec::new();
    for expression in expressions {
        places.extend(expression.places());
    }

    // Whoever reads both values knows that they may differ.
    if places.iter().any(|place| has_correction(place, approval)) {
        return;
    }
    for place in &places {
        for offer in offers {
            if let Some(part) = place.keys_within(&offer.original) {
                report.add(ignored_correction(place, part, approval, offer));
                break;
            }
        }
    }
}

fn has_correction(place: &Place, approval: &str) -> bool {
    place.step.as_deref() == Some(approval) && place.keys.first().is_none_or(|key| key == "value")
}

fn ignored_correction(place: &Place, part: &[Value], approval: &str, offer: &Offer) -> Diagnostic {
    let mut corrected = format!("steps.{approval}.output.value");
    for key in offer.keys.iter().chain(part) {
        match key.as_str() {
            Some(name) if is_identifier(name) => corrected += &format!(".{name}"),
            _ => corrected += &format!("[{key}]"),
        }
    }

    let message = format!("this ignores any correction that a person makes in `{approval}`");
    Diagnostic::error(Code::InvalidValue, message, &place.span)
        .related(
            &offer.original.span,
            "the value is offered for correction here",
        )
        .help(format!("read `{corrected}` instead"))
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
