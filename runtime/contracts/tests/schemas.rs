//! Gathering schemas from files, and holding values to them.
#![cfg(test)]

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use stipule_contracts::schema::{Schemas, Verdict, compare};
use stipule_contracts::{Diagnostic, Files, Schema, Source, yaml};

fn load(mention: &str, files: &[(&str, Value)]) -> Result<Schema, Diagnostic> {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().join("project");
    fs::create_dir_all(root.join("schemas/parts")).unwrap();
    files
        .iter()
        .for_each(|(path, content)| fs::write(root.join(path), format!("{content:#}")).unwrap());
    Schemas {
        files: &Files::new(&root).unwrap(),
        folder: Path::new(""),
    }
    .read(&yaml::parse(&Source::new("mention", mention))?)
}

fn admitted(schema: Value, value: Value) -> Value {
    Schema::new(schema).unwrap().admit(value).unwrap()
}

#[test]
fn files_that_refer_to_each_other_become_one_document() {
    let tree = json!({"$id": "https://example.com/tree.json", "properties": {"leaf": {"$ref": "parts/leaf.json#/$defs/Leaf"}}});
    let leaf = json!({"$defs": {
        "Leaf": {"properties": {"size": {"$ref": "#size"}, "tree": {"$ref": "../Tree.json"}}},
        "Size": {"$anchor": "size", "type": "integer"},
    }});
    let gathered = load(
        "Tree",
        &[
            ("schemas/Tree.json", tree),
            ("schemas/parts/leaf.json", leaf),
        ],
    )
    .unwrap();
    let alone = Schema::new(gathered.document().clone()).unwrap();
    assert!(
        alone
            .validate(&json!({"leaf": {"tree": {"leaf": {"size": 1}}}}))
            .is_ok()
    );
    let violations = alone
        .validate(&json!({"leaf": {"tree": {"leaf": {"size": "big"}}}}))
        .unwrap_err();
    assert_eq!(violations.0[0].pointer, "/leaf/tree/leaf/size");
}

#[test]
fn a_mistake_is_placed_in_the_file_that_has_it() {
    let error = load(
        "{$ref: schemas/b.json}",
        &[(
            "schemas/b.json",
            json!({"properties": {"a": {"type": "strng"}}}),
        )],
    )
    .unwrap_err();
    assert_eq!(
        (error.span.source().path(), error.span.line()),
        ("schemas/b.json", 4)
    );
    assert_eq!(error.help.as_deref(), Some("did you mean `string`?"));
}

#[test]
fn references_that_lead_out_or_nowhere_or_in_circles_are_refused() {
    for (mention, reason) in [
        ("{$ref: 'https://example.com/a.json'}", "never fetched"),
        ("{$ref: ../outside.json}", "outside the project"),
        ("{$ref: '#/$defs/Absent'}", "points at nothing"),
        ("{$ref: '#'}", "leads back to itself"),
        (
            "{$defs: {a: {anyOf: [{$ref: '#/$defs/b'}]}, b: {not: {$ref: '#/$defs/a'}}}}",
            "leads back to itself",
        ),
    ] {
        let error = load(mention, &[("../outside.json", json!({}))]).unwrap_err();
        assert!(error.message.contains(reason), "{mention}: {error}");
    }
}

#[test]
fn a_property_named_like_a_keyword_is_not_a_keyword() {
    let schema = load(
        "{properties: {$ref: {const: {$ref: nowhere.json}}, $id: {type: string}}}",
        &[],
    )
    .unwrap();
    assert!(
        schema
            .validate(&json!({"$ref": {"$ref": "nowhere.json"}}))
            .is_ok()
    );
    assert!(schema.validate(&json!({"$id": 1})).is_err());
}

#[test]
fn formats_are_checked() {
    assert!(
        Schema::new(json!({"format": "date"}))
            .unwrap()
            .validate(&json!("2026-13-01"))
            .is_err()
    );
}

#[test]
fn undeclared_properties_are_dropped_at_every_depth() {
    let schema = json!({"$defs": {"Node": {"properties": {"children": {"items": {"$ref": "#/$defs/Node"}}}}}, "$ref": "#/$defs/Node"});
    assert_eq!(
        admitted(
            schema,
            json!({"x": 1, "children": [{"y": 2, "children": [{"z": 3}]}]})
        ),
        json!({"children": [{"children": [{}]}]})
    );
}

#[test]
fn what_any_part_of_a_schema_declares_or_allows_is_kept() {
    let (a, b, all) = (
        json!({"properties": {"a": {}}}),
        json!({"properties": {"b": {}}}),
        json!({"a": 1, "b": 2, "c": 3}),
    );
    for schema in [
        json!({"allOf": [a, b]}),
        json!({"anyOf": [a, b]}),
        json!({"properties": {"a": {}}, "required": ["b"]}),
        json!({"if": a, "then": b}),
    ] {
        assert_eq!(admitted(schema, all.clone()), json!({"a": 1, "b": 2}));
    }
    for schema in [
        json!({"type": "object"}),
        json!({"anyOf": [a, {"type": "object"}]}),
        json!({"properties": {"a": {}}, "additionalProperties": true}),
    ] {
        assert_eq!(admitted(schema, all.clone()), all);
    }
}

#[test]
fn a_tagged_union_keeps_only_what_its_branch_declares() {
    let branch =
        |tag: &str, field: &str| json!({"properties": {"kind": {"const": tag}, field: {}}});
    let schema = json!({"properties": {"a pet/ü": {"oneOf": [branch("cat", "lives"), branch("dog", "tricks")]}}});
    assert_eq!(
        admitted(
            schema,
            json!({"a pet/ü": {"kind": "dog", "lives": 9, "tricks": 2}})
        ),
        json!({"a pet/ü": {"kind": "dog", "tricks": 2}})
    );
}

#[test]
fn a_value_that_was_valid_only_by_its_undeclared_properties_is_refused() {
    let schema =
        Schema::new(json!({"uniqueItems": true, "items": {"properties": {"a": {}}}})).unwrap();
    assert!(
        schema
            .admit(json!([{"a": 1, "x": 1}, {"a": 1, "x": 2}]))
            .is_err()
    );
}

/// Loads a schema whose property `a` should be an integer, and validates with the bundled document
/// alone.
#[track_caller]
fn assert_takes_an_integer(mention: &str, files: &[(&str, Value)]) {
    let gathered = load(mention, files).unwrap_or_else(|error| panic!("{mention}: {error}"));
    let alone = Schema::new(gathered.document().clone()).unwrap();
    assert!(alone.validate(&json!({"a": 1})).is_ok(), "{mention}");
    assert!(alone.validate(&json!({"a": "text"})).is_err(), "{mention}");
}

#[test]
fn ids_and_anchors_resolve_against_their_base() {
    for mention in [
        "{$id: 'https://e.com/r', properties: {a: {$ref: 'https://e.com/n'}}, $defs: {n: {$id: n, type: integer}}}",
        "{$id: 'https://e.com/a/r', properties: {a: {$ref: ../n}}, $defs: {n: {$id: 'https://e.com/n', type: integer}}}",
        "{$id: 'https://e.com/a/r', properties: {a: {$ref: n}}, $defs: {n: {$id: /a/n, type: integer}, m: {$id: /b/n}}}",
        "{$id: 'https://e.com/r', properties: {a: {$ref: '/x/b#n'}}, $defs: {b: {$id: x/b, $defs: {n: {$anchor: n, type: integer}}}}}",
        "{properties: {a: {$ref: '#n'}}, $defs: {other: {$id: other, $anchor: n}, n: {$anchor: n, type: integer}}}",
        "{properties: {a: {$ref: '#n'}}, $defs: {'100% größe': {$anchor: n, type: integer}}}",
        "{properties: {a: {$ref: '#/$defs/Page[Item]'}}, $defs: {'Page[Item]': {type: integer}}}",
        "{properties: {a: {$dynamicRef: '#n'}}, $defs: {n: {$anchor: n, type: integer}}}",
        "{$schema: 'http://json-schema.org/draft-04/schema#', properties: {a: {$ref: '#n'}}, definitions: {n: {id: '#n', type: integer}}}",
    ] {
        assert_takes_an_integer(mention, &[]);
    }
}

#[test]
fn only_the_components_that_are_used_are_taken_from_an_openapi_file() {
    let api = json!({"openapi": "3.1.0", "paths": {"/orders": {"$ref": "https://example.com/paths"}}, "components": {"schemas": {
        "Order": {"properties": {"a": {"$ref": "#/components/schemas/Count"}, "next": {"$ref": "#/components/schemas/Order"}}},
        "Count": {"$ref": "parts/count.json"},
        "Unused": {"$ref": "gone.json"},
    }}});
    let files = [
        ("schemas/api.json", api),
        ("schemas/parts/count.json", json!({"type": "integer"})),
    ];
    let mention = "{$ref: 'schemas/api.json#/components/schemas/Order'}";
    assert_takes_an_integer(mention, &files);

    let gathered = load(mention, &files).unwrap();
    let names: Vec<_> = gathered.document()["$defs"]
        .as_object()
        .unwrap()
        .keys()
        .collect();
    assert_eq!(names, ["Order", "Count", "count"]);
    let count = gathered.root().at("/$defs/Count").unwrap();
    assert!(
        gathered
            .locate(&count)
            .unwrap()
            .text()
            .contains("parts/count.json")
    );
}

#[test]
fn a_dynamic_reference_means_what_the_way_to_it_says() {
    let list = json!({"type": "array", "items": {"$dynamicRef": "#item"}, "$defs": {"any": {"$dynamicAnchor": "item"}}});
    let list_of = |kind| json!({"$ref": "list.json", "$defs": {"item": {"$dynamicAnchor": "item", "type": kind}}});
    let files = [
        ("schemas/list.json", list),
        ("schemas/counts.json", list_of("integer")),
        ("schemas/numbers.json", list_of("number")),
        ("schemas/words.json", list_of("string")),
    ];

    let both = load(
        "{properties: {a: {$ref: schemas/counts.json}, b: {$ref: schemas/words.json}}}",
        &files,
    )
    .unwrap();
    assert!(both.validate(&json!({"a": [1], "b": ["x"]})).is_ok());
    assert!(both.validate(&json!({"a": ["x"]})).is_err());
    assert!(both.validate(&json!({"b": [1]})).is_err());

    let verdict = |writer, reader| {
        compare(
            &load(writer, &files).unwrap(),
            &load(reader, &files).unwrap(),
        )
    };
    assert_eq!(verdict("counts", "numbers"), Verdict::Compatible);
    assert!(matches!(
        verdict("counts", "words"),
        Verdict::Incompatible { .. }
    ));
    assert!(matches!(
        verdict("list", "words"),
        Verdict::Incompatible { .. }
    ));
}

#[test]
fn a_recursive_reference_stays_within_its_own_file() {
    let draft = "https://json-schema.org/draft/2019-09/schema";
    let tree = json!({"$schema": draft, "required": ["leaf"], "properties": {"next": {"$recursiveRef": "#"}}});
    let mention =
        format!("{{$schema: '{draft}', properties: {{tree: {{$ref: schemas/tree.json}}}}}}");
    let schema = load(&mention, &[("schemas/tree.json", tree)]).unwrap();
    assert!(
        schema
            .validate(&json!({"tree": {"leaf": 1, "next": {"leaf": 2}}}))
            .is_ok()
    );
    assert!(
        schema
            .validate(&json!({"tree": {"leaf": 1, "next": {}}}))
            .is_err()
    );
}

#[test]
fn files_are_copied_whole_in_a_fixed_form_because_digests_cover_it() {
    let part = json!({"$id": "https://example.com/part", "$defs": {"a b": {"$anchor": "n"}, "unused": {"$ref": "#"}}});
    let gathered = load(
        "{$ref: 'schemas/my-part.json#/$defs/a%20b'}",
        &[("schemas/my-part.json", part)],
    )
    .unwrap();
    let expected = json!({
        "$ref": "#/$defs/my_part/$defs/a%20b",
        "$defs": {"my_part": {"$defs": {"a b": {}, "unused": {"$ref": "#/$defs/my_part"}}}},
    });
    assert_eq!(gathered.document().to_string(), expected.to_string());
}
