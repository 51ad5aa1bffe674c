//! Generates random expressions over the paths that a workflow has.

use fastrand::Rng;
use serde_json::Value;

use crate::pick;

/// The expressions that have no other inside them. `P` stands for a path.
const LEAVES: &[&str] = &[
    "P", "P", "P", "P", "P", "1", "0", "'x'", "2.5", "[]", "null",
];

/// The forms of larger expressions. `P` is the same path throughout a form, so that its tests guard
/// what they should, or nearly. Each `E` is any other expression.
const FORMS: &[&str] = &[
    "P",
    "P | default(E)",
    "P | default(E)",
    "P if P else E",
    "E if P else P",
    "P if P is not none else E",
    "P if P is string else E",
    "E if P is number else P",
    "P if P is integer else E",
    "P.b if P.a == 'x' else E",
    "P.b if P.a != 'x' else E",
    "P.a if 'a' in P else E",
    "P[0] if P else E",
    "P[1] if P | length > 1 else E",
    "P if P > 2 else E",
    "P if not (P < 0 or P > 4) else E",
    "P if P in ['x', 1] else E",
    "P and E",
    "P or E",
    "not E",
    "E if E else E",
    "E if E",
    "P + E",
    "P - E",
    "P * E",
    "P / 2",
    "P // 2",
    "P % 3",
    "-P",
    "P ** 2",
    "P < E",
    "P == E",
    "E in P",
    "P ~ E",
    "[E, E]",
    "{'a': E, 'b': E}",
    "P[E]",
    "P[:2]",
    "P[1:]",
    "P | length",
    "P | first",
    "P | last",
    "P | min",
    "P | sum",
    "P | abs",
    "P | round",
    "P | round(1)",
    "P | upper",
    "P | trim",
    "P | join(E)",
    "P | list",
    "P | reverse",
    "P | sort",
    "P | unique",
    "P | items",
    "P | tojson",
    "P if P | length <= 2 else E",
    "[P, 3] | min",
    "P | trim if P | trim else E",
    "P if P == '2026-03-01T08:00:00Z' else 'x'",
    "'%d' | format(P)",
    "P | split",
    "P | batch(2)",
    "P | zip(P)",
    "P | chain(E)",
    "P | select | list",
    "P | reject('none') | first",
    "P | map(attribute='a') | list",
    "P | selectattr('a') | map(attribute='a')",
    "P | selectattr('a', 'eq', 'x') | map(attribute='b')",
    "P | select('>', 1)",
    "P | map('length')",
    "P | string",
    "P.items()",
    "P.keys()",
    "P.values()",
    "P.get('a')",
    "P.get('b', E)",
    "P.get('a') if P.get('a') else E",
    "P.strip()",
    "P.lstrip('x')",
    "P.rstrip()",
    "P.split('x')",
    "P.startswith(E)",
    "P.endswith(('x', E))",
    "'-'.join(P)",
    "P.count(E)",
    "P.find('x')",
    "P.isdigit()",
    "P.removeprefix(E)",
    "P | truncate(3, leeway=0)",
    "P | truncate(1, true, '', 2)",
    "len(P)",
    "str(P)",
    "P + 0.1 + 0.2",
    "P * 1.1",
    "P // 0.1",
    "P % 0.3",
    "P | round(1, 'ceil')",
    "'2026-01-31' | date_add((P | length) ~ 'mo')",
    "'2026-01-31T10:00:00Z' | date_add((P | length) ~ 'h', 'Asia/Tokyo')",
    "'2026-01-31' | date_add((P | length) ~ 'd') | date_diff('2026-02-02')",
    "'2026-01-31' | date_add((P | length) ~ 'd') | date_format('%d')",
    "P | tojson | from_json",
    "[{'a': P}] | to_csv | from_csv",
    "[{'a': P, 'b': 1}] | to_csv | from_csv(['a', 'b']) | first",
    "P | to_csv",
    "P | text",
    "P | b64encode",
    "P | sha256",
    "P | regex_search('x+')",
    r"P | regex_search('(x)(x)?', '\1', '\2')",
    r"P | regex_search('(x)', '\1') | default(['']) | first",
    "P | regex_findall('x')",
    "P | regex_findall('(x)(x)?')",
    "P | regex_replace('x', E)",
    "P | merge(E)",
    "P | merge({'a': E})",
    "({'a': E, 'b': E} | merge(P)).b",
    "({'a': P} | merge({'a': {'b': E}}, recursive=true)).a",
    "{'a': {'a': E}} | merge(P, recursive=true)",
    "P | count_by",
    "P | count_by('a')",
    "(P | count_by).values() | first",
];

/// Returns an expression that reads some of `paths`, and is nested at most `depth` deep.
pub(crate) fn random_expression(random: &mut Rng, paths: &[String], depth: u8) -> String {
    let form = pick(random, if depth == 0 { LEAVES } else { FORMS });
    let path = pick(random, paths);

    let mut expression = String::new();
    for character in form.chars() {
        match character {
            'P' => expression += &path,
            'E' => {
                let inner_depth = random.u8(..depth);
                let inner = random_expression(random, paths, inner_depth);
                expression += &format!("({inner})");
            }
            other => expression.push(other),
        }
    }
    expression
}

/// Returns `root`, and every path below it that some value of the schema has.
pub(crate) fn paths_in(root: &str, schema: &Value) -> Vec<String> {
    let mut paths = vec![root.to_owned()];

    for keyword in ["anyOf", "oneOf"] {
        if let Some(branches) = schema[keyword].as_array() {
            for branch in branches {
                paths.extend(paths_in(root, branch));
            }
        }
    }
    if let Some(properties) = schema["properties"].as_object() {
        for (name, property) in properties {
            paths.extend(paths_in(&format!("{root}.{name}"), property));
        }
    }
    if let Some(items) = schema.get("items") {
        paths.extend(paths_in(&format!("{root}[0]"), items));
    }
    paths
}
