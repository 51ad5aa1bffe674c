//! Indexes the names that one document gives to its subschemas with `$id` and anchors.
//!
//! A *resource* is the root of a document, or a subschema with an `$id`. Relative references and
//! anchors are resolved within the nearest resource around them.

use std::collections::{HashMap, HashSet};

use jsonschema::{Draft, Registry, uri};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use crate::schema::Place;
use crate::schema::pointer::strip_ancestor;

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

/// The names in one document.
///
/// The schema library resolves them, by the rules of base URIs. It is given an *outline* of the
/// document that holds only the names. The document itself would make it follow every reference,
/// even those in the parts of an OpenAPI file that the schema never uses.
pub(super) struct Names {
    /// This is `None` if the document has no names, or has an `$id` that is not a URI.
    registry: Option<Registry<'static>>,
    /// The resources, by their pointers.
    resources: HashMap<String, Resource>,
    /// Each `$id`, as it is written.
    ids: Vec<Name>,
    anchors: Vec<Name>,
}

/// An `$id` or an anchor.
pub(super) struct Name {
    pub text: String,
    /// The pointer of the subschema that has the name.
    pub pointer: String,
}

impl Name {
    fn new(text: &str, pointer: &str) -> Self {
        Self {
            text: text.to_owned(),
            pointer: pointer.to_owned(),
        }
    }
}

#[derive(Default)]
struct Resource {
    /// The resource's pointer in the outline.
    in_outline: String,
    anchors: HashSet<String>,
    dynamic_anchors: Vec<Name>,
}

impl Names {
    /// Indexes `places`, in which parents come before their children.
    pub(super) fn of(places: &[Place<'_>], draft: Draft) -> Self {
        let mut names = Self {
            registry: None,
            resources: HashMap::from([(String::new(), Resource::default())]),
            ids: Vec::new(),
            anchors: Vec::new(),
        };
        let mut outline = json!({POINTER: ""});
        for place in places {
            names.add_subschema(&mut outline, place, draft);
        }

        if !names.ids.is_empty() || !names.anchors.is_empty() {
            names.registry = Registry::new()
                .add(OWN_ADDRESS, outline)
                .and_then(|builder| builder.prepare())
                .ok();
        }
        names
    }

    fn add_subschema(&mut self, outline: &mut Value, place: &Place<'_>, draft: Draft) {
        let pointer = place.pointer();
        let text_of = |keyword: &str| place.schema[keyword].as_str();

        if let Some(id) = text_of("$id").or_else(|| text_of(draft.id_keyword())) {
            let (address, fragment) = split_fragment(id);
            if !address.is_empty() {
                self.add_resource(outline, pointer, address);
            }
            // Before 2019, the fragment of an `$id` is what an `$anchor` is now.
            self.add_anchor(outline, pointer, fragment);
        }

        if let Some(anchor) = text_of("$anchor") {
            self.add_anchor(outline, pointer, anchor);
        }

        if let Some(anchor) = text_of("$dynamicAnchor") {
            self.add_anchor(outline, pointer, anchor);
            if let Some(resource) = self.enclosing_mut(pointer) {
                resource.dynamic_anchors.push(Name::new(anchor, pointer));
            }
        }
    }

    fn add_resource(&mut self, outline: &mut Value, pointer: &str, address: &str) {
        let id = utf8_percent_encode(address, NOT_IN_URI).to_string();
        if pointer.is_empty() {
            outline["$id"] = id.into();
        } else {
            let entry = json!({"$id": id, POINTER: pointer});
            if let Some(in_outline) = self.add_to_outline(outline, pointer, entry) {
                let resource = Resource {
                    in_outline,
                    ..Resource::default()
                };
                self.resources.insert(pointer.to_owned(), resource);
            }
        }
        self.ids.push(Name::new(address, pointer));
    }

    /// Adds an anchor, unless its resource has an earlier one of that name.
    fn add_anchor(&mut self, outline: &mut Value, pointer: &str, anchor: &str) {
        if !is_anchor(anchor) {
            return;
        }
        let Some(resource) = self.enclosing_mut(pointer) else {
            return;
        };

        let is_first = resource.anchors.insert(anchor.to_owned());
        if is_first {
            let entry = json!({"$anchor": anchor, POINTER: pointer});
            self.add_to_outline(outline, pointer, entry);
            self.anchors.push(Name::new(anchor, pointer));
        }
    }

    /// Puts an entry under the resource that encloses `pointer`, and returns its pointer in the
    /// outline.
    fn add_to_outline(&self, outline: &mut Value, pointer: &str, entry: Value) -> Option<String> {
        let resource = self.resources.get(self.resource_around(pointer))?;
        let parent = &resource.in_outline;
        let unique_key = (self.ids.len() + self.anchors.len()).to_string();
        outline.pointer_mut(parent)?["$defs"][&unique_key] = entry;
        Some(format!("{parent}/$defs/{unique_key}"))
    }

    fn enclosing_mut(&mut self, pointer: &str) -> Option<&mut Resource> {
        let resource = self.resource_around(pointer);
        self.resources.get_mut(resource)
    }

    /// Returns the pointer of the nearest resource at or above `pointer`.
    pub(super) fn resource_around<'p>(&self, mut pointer: &'p str) -> &'p str {
        while !self.resources.contains_key(pointer) {
            let (parent, _) = pointer.rsplit_once('/').unwrap_or_default();
            pointer = parent;
        }
        pointer
    }

    /// Returns the pointer of the resource that `address` means inside the resource at `from`.
    pub(super) fn resource(&self, from: &str, address: &str) -> Option<String> {
        let encoded = utf8_percent_encode(address, NOT_IN_URI).to_string();
        if let Some(pointer) = self.lookup(from, &encoded) {
            return Some(pointer);
        }

        // A document without a base address can name an embedded schema only by the end of its
        // `$id`.
        let ending = format!("/{}", address.trim_start_matches('/'));
        let matches = |id: &&Name| id.text == address || id.text.ends_with(&ending);
        let id = self.ids.iter().rfind(matches)?;
        Some(id.pointer.clone())
    }

    /// Returns the pointer of the subschema that has an anchor, in a resource or else in one that
    /// is embedded in it.
    pub(super) fn anchor(&self, resource: &str, name: &str) -> Option<String> {
        if let Some(pointer) = self.lookup(resource, &format!("#{name}")) {
            return Some(pointer);
        }

        let anchor = self.anchors.iter().find(|anchor| {
            anchor.text == name && strip_ancestor(&anchor.pointer, resource).is_some()
        })?;
        Some(anchor.pointer.clone())
    }

    /// Returns each `$dynamicAnchor` in a resource.
    pub(super) fn dynamic_anchors(&self, resource: &str) -> &[Name] {
        match self.resources.get(resource) {
            Some(resource) => &resource.dynamic_anchors,
            None => &[],
        }
    }

    /// Asks the schema library what `reference` means inside the resource at `from`.
    fn lookup(&self, from: &str, reference: &str) -> Option<String> {
        let registry = self.registry.as_ref()?;
        let root = registry.resolver(uri::from_str(OWN_ADDRESS).ok()?);

        let in_outline = &self.resources.get(from)?.in_outline;
        let start = root.lookup(&format!("#{in_outline}")).ok()?;
        let found = start.resolver().lookup(reference).ok()?;
        found.contents()[POINTER].as_str().map(str::to_owned)
    }
}

/// Splits a URI into what is before its `#` and what is after it. Either may be empty.
pub(super) fn split_fragment(uri: &str) -> (&str, &str) {
    uri.split_once('#').unwrap_or((uri, ""))
}

/// Returns whether a fragment is the name of an anchor, and not a JSON pointer.
pub(super) fn is_anchor(fragment: &str) -> bool {
    !fragment.is_empty() && !fragment.starts_with('/')
}
