//! Taking out the nulls that strict mode has a model write for the optional properties that it
//! leaves out.

use serde_json::Value;
use stipule_contracts::json;
use stipule_contracts::schema::Place;

use super::{Together, is_required, kinds, literals, property, readings};

/// Text that is not JSON, or has no such null, stays as it is.
pub(crate) fn without_placeholders(text: &mut String, schema: &Value) {
    if text.contains("null")
        && let Ok(mut value) = json::parse(text)
        && strip(&mut value, &[vec![Place::root(schema)]])
    {
        *text = value.to_string();
    }
}

/// The value fits one of `ways`. A null that any of those can take is meant, and stays. Says
/// whether any went.
fn strip(value: &mut Value, ways: &[Together<'_>]) -> bool {
    if !value.is_object() && !value.is_array() {
        return false;
    }
    let (mut possible, mut has_stripped) = (Vec::new(), false);
    for together in ways
        .iter()
        .filter_map(|way| readings(way))
        .flatten()
        .filter(|it| may_fit(value, it))
    {
        possible.extend((!possible.contains(&together)).then_some(together));
    }
    match value {
        Value::Object(map) => map.retain(|name, child| {
            let declaring = || {
                possible.iter().filter(|together| {
                    together
                        .iter()
                        .flat_map(Place::declared)
                        .any(|it| it == name)
                })
            };
            let below: Vec<_> = declaring()
                .map(|together| property(together, name))
                .collect();
            let is_placeholder = child.is_null()
                && declaring().any(|together| !is_required(together, name))
                && !below.iter().any(|places| takes(places, child));
            has_stripped |= is_placeholder || strip(child, &below);
            !is_placeholder
        }),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                let below = possible.iter().map(|together| {
                    together
                        .iter()
                        .filter_map(|place| place.item(index))
                        .collect()
                });
                has_stripped |= strip(item, &below.collect::<Vec<_>>());
            }
        }
        _ => {}
    }
    has_stripped
}

/// Tells the branches of a union apart, by their required properties and their tags.
fn may_fit(value: &Value, together: &[Place<'_>]) -> bool {
    let has = |name: &str| {
        value
            .get(name)
            .is_some_and(|child| takes(&property(together, name), child))
    };
    kinds(together).admits(value)
        && (!value.is_object() || together.iter().flat_map(Place::required).all(has))
}

/// By type and literals alone.
fn takes(places: &[Place<'_>], value: &Value) -> bool {
    let fits = |together: &Together<'_>| {
        kinds(together).admits(value) && literals(together).is_none_or(|all| all.contains(&value))
    };
    readings(places).is_none_or(|readings| readings.iter().any(fits))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_null_goes_only_where_the_values_own_branch_cannot_take_it() {
        let branch = |tag, note| json!({"required": ["tag"], "properties": {"tag": {"const": tag}, "note": {"type": note}}});
        let schema = json!({"items": {"oneOf": [branch("plain", json!("string")), branch("nullable", json!(["string", "null"]))]}});
        let mut text =
            json!([{"tag": "plain", "note": null}, {"tag": "nullable", "note": null}, {"tag": null}]).to_string();
        without_placeholders(&mut text, &schema);
        assert_eq!(
            text,
            json!([{"tag": "plain"}, {"tag": "nullable", "note": null}, {"tag": null}]).to_string()
        );
    }
}
