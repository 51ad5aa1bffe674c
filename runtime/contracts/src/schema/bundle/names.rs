//! The names that one document gives to its subschemas with `$id` and anchors.

use std::collections::{HashMap, HashSet};

use jsonschema::{Draft, Registry, uri};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use super::below;
use crate::schema::Place;

/// The address of a document without an `$id`. No file has this name, so a relative path never
/// resolves to it.
const OWN_ADDRESS: &str = "json-schema:///folder/*";
/// The key in the outline that holds a subschema's pointer in the document.
const POINTER: &str = "x-pointer";

/// The characters that people write in references although a URI cannot hold them.
pub(super) const NOT_IN_URI: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'[')
    .add(b'\\')
    .add(b']')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// The schema library resolves the names, by the rules of base URIs.
///
/// It is given an outline of the document that holds only the names. The document itself would make
/// it follow every reference, even those in the parts of an OpenAPI file that the schema never
/// uses.
pub(super) struct Names {
    /// Absent if the document has no names, or an `$id` that is no URI.
    registry: Option<Registry<'static>>,
    /// The root and each subschema with an `$id`, by its pointer.
    resources: HashMap<String, Resource>,
    /// Each `$id` as it is written, with its subschema's pointer.
    ids: Vec<(String, String)>,
    /// Each anchor, with its subschema's pointer.
    anchors: Vec<(String, String)>,
}

#[derive(Default)]
struct Resource {
    /// Its pointer in the outline.
    in_outline: String,
    anchors: HashSet<String>,
    dynamic_anchors: Vec<(String, String)>,
}

impl Names {
    /// Indexes `places`, in which parents come before their children.
    pub(super) fn of(places: &[Place<'_>], draft: Draft) -> Self {
        let resources = HashMap::from([(String::new(), Resource::default())]);
        let mut names = Self {
            registry: None,
            resources,
            ids: Vec::new(),
            anchors: Vec::new(),
        };
        let mut outline = json!({POINTER: ""});

        for place in places {
            let keyword = |keyword: &str| place.schema.get(keyword).and_then(Value::as_str);
            let id = keyword("$id")
                .or_else(|| keyword(draft.id_keyword()))
                .unwrap_or_default();
            // Before 2019, the fragment of an `$id` is what an `$anchor` is now.
            let (address, fragment) = id.split_once('#').unwrap_or((id, ""));

            if !address.is_empty() {
                names.add_resource(&mut outline, place.pointer(), address);
            }
            for anchor in [
                Some(fragment),
                keyword("$anchor"),
                keyword("$dynamicAnchor"),
            ]
            .into_iter()
            .flatten()
            {
                if !anchor.is_empty() && !anchor.starts_with('/') {
                    names.add_anchor(&mut outline, place.pointer(), anchor);
                }
            }
            if let Some(anchor) = keyword("$dynamicAnchor")
                && let Some(resource) = names.enclosing_mut(place.pointer())
            {
                resource
                    .dynamic_anchors
                    .push((anchor.to_owned(), place.pointer().to_owned()));
            }
        }

        if !names.ids.is_empty() || !names.anchors.is_empty() {
            names.registry = Registry::new()
                .add(OWN_ADDRESS, outline)
                .and_then(|builder| builder.prepare())
                .ok();
        }
        names
    }

    fn add_resource(&mut self, outline: &mut Value, pointer: &str, address: &str) {
        let id = utf8_percent_encode(address, NOT_IN_URI).to_string();
        if pointer.is_empty() {
            outline["$id"] = id.into();
        } else if let Some(in_outline) =
            self.add_to_outline(outline, pointer, json!({"$id": id, POINTER: pointer}))
        {
            self.resources.insert(
                pointer.to_owned(),
                Resource {
                    in_outline,
                    ..Resource::default()
                },
            );
        }
        self.ids.push((address.to_owned(), pointer.to_owned()));
    }

    fn add_anchor(&mut self, outline: &mut Value, pointer: &str, anchor: &str) {
        let is_first = self
            .enclosing_mut(pointer)
            .is_some_and(|resource| resource.anchors.insert(anchor.to_owned()));
        if is_first {
            self.add_to_outline(
                outline,
                pointer,
                json!({"$anchor": anchor, POINTER: pointer}),
            );
            self.anchors.push((anchor.to_owned(), pointer.to_owned()));
        }
    }

    /// Puts an entry under the resource that encloses `pointer`, and returns its pointer in the
    /// outline.
    fn add_to_outline(&self, outline: &mut Value, pointer: &str, entry: Value) -> Option<String> {
        let parent = &self
            .resources
            .get(self.resource_around(pointer))?
            .in_outline;
        let key = (self.ids.len() + self.anchors.len()).to_string();
        outline.pointer_mut(parent)?["$defs"][&key] = entry;
        Some(format!("{parent}/$defs/{key}"))
    }

    fn enclosing_mut(&mut self, pointer: &str) -> Option<&mut Resource> {
        let resource = self.resource_around(pointer);
        self.resources.get_mut(resource)
    }

    /// Returns the pointer of the nearest resource at or above `pointer`.
    pub(super) fn resource_around<'p>(&self, mut pointer: &'p str) -> &'p str {
        while !self.resources.contains_key(pointer) {
            pointer = pointer.rsplit_once('/').map_or("", |(parent, _)| parent);
        }
        pointer
    }

    /// Returns the pointer of the resource that `address` means inside the resource at `from`.
    pub(super) fn resource(&self, from: &str, address: &str) -> Option<String> {
        self.lookup(from, &utf8_percent_encode(address, NOT_IN_URI).to_string())
            .or_else(|| {
                // A document without a base address can name an embedded schema only by the end of
                // its `$id`.
                let ending = format!("/{}", address.trim_start_matches('/'));
                let found = self
                    .ids
                    .iter()
                    .rfind(|(id, _)| id == address || id.ends_with(&ending));
                found.map(|(_, pointer)| pointer.clone())
            })
    }

    /// Returns the pointer of the subschema that has an anchor, in a resource or else in one that
    /// is embedded in it.
    pub(super) fn anchor(&self, resource: &str, name: &str) -> Option<String> {
        self.lookup(resource, &format!("#{name}")).or_else(|| {
            let found = self
                .anchors
                .iter()
                .find(|(anchor, pointer)| anchor == name && below(resource, pointer).is_some());
            found.map(|(_, pointer)| pointer.clone())
        })
    }

    /// Returns the name and the pointer of each `$dynamicAnchor` in a resource.
    pub(super) fn dynamic_anchors(&self, resource: &str) -> &[(String, String)] {
        self.resources
            .get(resource)
            .map_or(&[], |resource| &resource.dynamic_anchors)
    }

    fn lookup(&self, from: &str, reference: &str) -> Option<String> {
        let root = self
            .registry
            .as_ref()?
            .resolver(uri::from_str(OWN_ADDRESS).ok()?);
        let start = root
            .lookup(&format!("#{}", self.resources.get(from)?.in_outline))
            .ok()?;
        let found = start.resolver().lookup(reference).ok()?;
        found.contents()[POINTER].as_str().map(str::to_owned)
    }
}
