//! Tests that schemas are bundled from files, and that values are validated and pruned.
#![cfg(test)]

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::schema::{Compatibility, SchemaLoader, compare};
use stipule_source::{Diagnostic, Files, Source, yaml};

/// Loads the schema that the YAML in `mention` gives, in a project that has `files`.
fn load(mention: &str, files: &[(&str, Value)]) -> Result<Schema, Diagnostic> {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().join("project");
    fs::create_dir_all(root.join("schemas/parts")).unwrap();
    for (path, content) in files {
        fs::write(root.join(path), format!("{content:#}")).unwrap();
    }

    let loader = SchemaLoader {
        files: &Files::new(&root).unwrap(),
        folder: Path::new(""),
    };
    loader.read(&yaml::parse(&Source::new("mention", mention))?)
}

fn admit(schema: Value, value: Value) -> Value {
    Schema::new(schema).unwrap().admit(value).unwrap()
}

fn accepts(schema: &Schema, value: Value) -> bool {
    schema.validate(&value).is_ok()
}

#[test]
fn files_that_refer_to_each_other_become_one_document() {
    let tree = json!({
        "$id": "https://example.com/tree.json",
        "properties": {"leaf": {"$ref": "parts/leaf.json#/$defs/Leaf"}},
    });
    let leaf = json!({"$defs": {
        "Leaf": {"properties": {"size": {"$ref": "#size"}, "tree": {"$ref": "../Tree.json"}}},
        "Size": {"$anchor": "size", "type": "integer"},
    }});
    let files = [
        ("schemas/Tree.json", tree),
        ("schemas/parts/leaf.json", leaf),
    ];
    let with_size = |size: Value| json!({"leaf": {"tree": {"leaf": {"size": size}}}});

    let bundled = load("Tree", &files).unwrap();
    let standalone = Schema::new(bundled.document().clone()).unwrap();

    assert!(accepts(&standalone, with_size(json!(1))));
    let violations = standalone.validate(&with_size(json!("big"))).unwrap_err();
    assert_eq!(violations.0[0].pointer, "/leaf/tree/leaf/size");
}

#[test]
fn a_mistake_is_reported_in_the_file_that_has_it() {
    let misspelled = json!({"properties": {"a": {"type": "strng"}}});

    let error = load("{$ref: schemas/b.json}", &[("schemas/b.json", misspelled)]).unwrap_err();

    assert_eq!(error.span.source().path(), "schemas/b.json");
    assert_eq!(error.span.line(), 4);
    assert_eq!(error.help.as_deref(), Some("did you mean `string`?"));
}

#[test]
fn references_that_lead_out_or_nowhere_or_in_circles_are_refused() {
    for (mention, reason) in [
        ("{$ref: 'https://example.com/a.json'}", "never fetched"),
        ("{$ref: ../outside.json}", "outside the project"),
        (
            "{$ref: '#/$defs/Absent'}",
            "refers to a schema that does not exist",
        ),
        ("{$ref: '#'}", "refers back to itself"),
        (
            "{$defs: {a: {anyOf: [{$ref: '#/$defs/b'}]}, b: {not: {$ref: '#/$defs/a'}}}}",
            "refers back to itself",
        ),
    ] {
        let error = load(mention, &[("../outside.json", json!({}))]).unwrap_err();

        assert!(error.message.contains(reason), "{mention}: {error}");
    }
}

#[test]
fn a_property_named_like_a_keyword_is_not_a_keyword() {
    let mention = "{properties: {$ref: {const: {$ref: nowhere.json}}, $id: {type: string}}}";

    let schema = load(mention, &[]).unwrap();

    assert!(accepts(&schema, json!({"$ref": {"$ref": "nowhere.json"}})));
    assert!(!accepts(&schema, json!({"$id": 1})));
}

#[test]
fn formats_are_checked() {
    let schema = Schema::new(json!({"format": "date"})).unwrap();

    assert!(!accepts(&schema, json!("2026-13-01")));
}

#[test]
fn undeclared_properties_are_dropped_at_every_depth() {
    let schema = json!({
        "$defs": {"Node": {"properties": {"children": {"items": {"$ref": "#/$defs/Node"}}}}},
        "$ref": "#/$defs/Node",
    });
    let value = json!({"x": 1, "children": [{"y": 2, "children": [{"z": 3}]}]});

    let admitted = admit(schema, value);

    assert_eq!(admitted, json!({"children": [{"children": [{}]}]}));
}

#[test]
fn what_any_part_of_a_schema_declares_or_allows_is_kept() {
    let declares_a = json!({"properties": {"a": {}}});
    let declares_b = json!({"properties": {"b": {}}});
    let value = json!({"a": 1, "b": 2, "c": 3});

    for closed in [
        json!({"allOf": [declares_a, declares_b]}),
        json!({"anyOf": [declares_a, declares_b]}),
        json!({"properties": {"a": {}}, "required": ["b"]}),
        json!({"if": declares_a, "then": declares_b}),
    ] {
        assert_eq!(admit(closed, value.clone()), json!({"a": 1, "b": 2}));
    }

    for open in [
        json!({"type": "object"}),
        json!({"anyOf": [declares_a, {"type": "object"}]}),
        json!({"properties": {"a": {}}, "additionalProperties": true}),
    ] {
        assert_eq!(admit(open, value.clone()), value);
    }
}

#[test]
fn a_tagged_union_keeps_only_what_its_branch_declares() {
    let cat = json!({"properties": {"kind": {"const": "cat"}, "lives": {}}});
    let dog = json!({"properties": {"kind": {"const": "dog"}, "tricks": {}}});
    let schema = json!({"properties": {"a pet/ü": {"oneOf": [cat, dog]}}});
    let value = json!({"a pet/ü": {"kind": "dog", "lives": 9, "tricks": 2}});

    let admitted = admit(schema, value);

    assert_eq!(admitted, json!({"a pet/ü": {"kind": "dog", "tricks": 2}}));
}

#[test]
fn a_value_that_was_valid_only_by_its_undeclared_properties_is_refused() {
    let document = json!({"uniqueItems": true, "items": {"properties": {"a": {}}}});
    let schema = Schema::new(document).unwrap();

    let admitted = schema.admit(json!([{"a": 1, "x": 1}, {"a": 1, "x": 2}]));

    assert!(admitted.is_err());
}

/// Loads a schema whose property `a` should be an integer, and validates with the bundled document
/// alone.
#[track_caller]
fn assert_takes_an_integer(mention: &str, files: &[(&str, Value)]) {
    let bundled = load(mention, files).unwrap_or_else(|error| panic!("{mention}: {error}"));
    let standalone = Schema::new(bundled.document().clone()).unwrap();

    assert!(accepts(&standalone, json!({"a": 1})), "{mention}");
    assert!(!accepts(&standalone, json!({"a": "text"})), "{mention}");
}

#[test]
fn ids_and_anchors_resolve_against_their_base() {
    for mention in [
        "{$id: 'https://e.com/r',
          properties: {a: {$ref: 'https://e.com/n'}},
          $defs: {n: {$id: n, type: integer}}}",
        "{$id: 'https://e.com/a/r',
          properties: {a: {$ref: ../n}},
          $defs: {n: {$id: 'https://e.com/n', type: integer}}}",
        "{$id: 'https://e.com/a/r',
          properties: {a: {$ref: n}},
          $defs: {n: {$id: /a/n, type: integer}, m: {$id: /b/n}}}",
        "{$id: 'https://e.com/r',
          properties: {a: {$ref: '/x/b#n'}},
          $defs: {b: {$id: x/b, $defs: {n: {$anchor: n, type: integer}}}}}",
        "{properties: {a: {$ref: '#n'}},
          $defs: {other: {$id: other, $anchor: n}, n: {$anchor: n, type: integer}}}",
        "{properties: {a: {$ref: '#n'}}, $defs: {'100% größe': {$anchor: n, type: integer}}}",
        "{properties: {a: {$ref: '#/$defs/Page[Item]'}}, $defs: {'Page[Item]': {type: integer}}}",
        "{properties: {a: {$dynamicRef: '#n'}}, $defs: {n: {$anchor: n, type: integer}}}",
        "{$schema: 'http://json-schema.org/draft-04/schema#',
          properties: {a: {$ref: '#n'}},
          definitions: {n: {id: '#n', type: integer}}}",
    ] {
        assert_takes_an_integer(mention, &[]);
    }
}

#[test]
fn only_the_components_that_are_used_are_taken_from_an_openapi_file() {
    let api = json!({
        "openapi": "3.1.0",
        "paths": {"/orders": {"$ref": "https://example.com/paths"}},
        "components": {"schemas": {
            "Order": {"properties": {
                "a": {"$ref": "#/components/schemas/Count"},
                "next": {"$ref": "#/components/schemas/Order"},
            }},
            "Count": {"$ref": "parts/count.json"},
            "Unused": {"$ref": "gone.json"},
        }},
    });
    let files = [
        ("schemas/api.json", api),
        ("schemas/parts/count.json", json!({"type": "integer"})),
    ];
    let mention = "{$ref: 'schemas/api.json#/components/schemas/Order'}";

    let bundled = load(mention, &files).unwrap();

    assert_takes_an_integer(mention, &files);

    let definitions = bundled.document()["$defs"].as_object().unwrap();
    let names: Vec<_> = definitions.keys().collect();
    assert_eq!(names, ["Order", "Count", "count"]);

    let count = bundled.root().at("/$defs/Count").unwrap();
    let span = bundled.locate(&count).unwrap();
    assert!(span.text().contains("parts/count.json"));
}

/// Returns a generic list, and lists of three types that are made from it.
fn generic_list_files() -> [(&'static str, Value); 4] {
    let list = json!({
        "type": "array",
        "items": {"$dynamicRef": "#item"},
        "$defs": {"any": {"$dynamicAnchor": "item"}},
    });
    let list_of = |item_type| {
        json!({
            "$ref": "list.json",
            "$defs": {"item": {"$dynamicAnchor": "item", "type": item_type}},
        })
    };
    [
        ("schemas/list.json", list),
        ("schemas/counts.json", list_of("integer")),
        ("schemas/numbers.json", list_of("number")),
        ("schemas/words.json", list_of("string")),
    ]
}

#[test]
fn a_dynamic_reference_depends_on_how_it_is_reached() {
    let mention = "{properties: {a: {$ref: schemas/counts.json}, b: {$ref: schemas/words.json}}}";

    let schema = load(mention, &generic_list_files()).unwrap();

    assert!(accepts(&schema, json!({"a": [1], "b": ["x"]})));
    assert!(!accepts(&schema, json!({"a": ["x"]})));
    assert!(!accepts(&schema, json!({"b": [1]})));
}

#[test]
fn schemas_with_dynamic_references_can_be_compared() {
    let files = generic_list_files();
    let verdict = |writer, reader| {
        let writer = load(writer, &files).unwrap();
        let reader = load(reader, &files).unwrap();
        compare(&writer, &reader)
    };
    let is_incompatible = |verdict| matches!(verdict, Compatibility::Incompatible { .. });

    assert_eq!(verdict("counts", "numbers"), Compatibility::Compatible);
    assert!(is_incompatible(verdict("counts", "words")));
    assert!(is_incompatible(verdict("list", "words")));
}

#[test]
fn a_recursive_reference_stays_within_its_own_file() {
    let draft = "https://json-schema.org/draft/2019-09/schema";
    let tree = json!({
        "$schema": draft,
        "required": ["leaf"],
        "properties": {"next": {"$recursiveRef": "#"}},
    });
    let mention =
        format!("{{$schema: '{draft}', properties: {{tree: {{$ref: schemas/tree.json}}}}}}");
    let with_next = |next: Value| json!({"tree": {"leaf": 1, "next": next}});

    let schema = load(&mention, &[("schemas/tree.json", tree)]).unwrap();

    assert!(accepts(&schema, with_next(json!({"leaf": 2}))));
    assert!(!accepts(&schema, with_next(json!({}))));
}

#[test]
fn files_are_copied_whole_in_a_fixed_form_because_digests_cover_it() {
    let part = json!({
        "$id": "https://example.com/part",
        "$defs": {"a b": {"$anchor": "n"}, "unused": {"$ref": "#"}},
    });
    let mention = "{$ref: 'schemas/my-part.json#/$defs/a%20b'}";

    let bundled = load(mention, &[("schemas/my-part.json", part)]).unwrap();

    let expected = json!({
        "$ref": "#/$defs/my_part/$defs/a%20b",
        "$defs": {"my_part": {"$defs": {"a b": {}, "unused": {"$ref": "#/$defs/my_part"}}}},
    });
    assert_eq!(bundled.document().to_string(), expected.to_string());
}
