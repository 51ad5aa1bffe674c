//! Finding the files in a skill's input that its model could never read.

use std::collections::HashSet;

use stipule_contracts::features::VISION_FEATURE;
use stipule_contracts::file::{has_text, is_image};
use stipule_contracts::schema::{Kinds, Place};
use stipule_source::{Code, Diagnostic};

use crate::expression::Form;
use crate::workflow::WrittenStep;
use crate::{ModelProfile, SkillCall};

/// The provider whose gateway a program brings. Only that gateway knows what its model takes.
const REGISTERED: &str = "registered";
/// No provider's API has a form for these images.
const UNSENDABLE_IMAGES: [&str; 3] = ["image/avif", "image/tiff", "image/bmp"];

/// Returns the error for a part of a skill's input that can only be a file that the model cannot
/// read. `role` says whether the model is the step's own or a fallback.
pub(super) fn unreadable_input(
    call: &SkillCall,
    step: &WrittenStep,
    model: &ModelProfile,
    role: &str,
) -> Option<Diagnostic> {
    let skill = &call.resolved.prepared.skill;
    let mut search = Search {
        model,
        omitted: HashSet::new(),
        visited: HashSet::new(),
    };

    // An optional file does no harm in a step that leaves it out.
    let root = skill.definition.input_schema.root();
    if let Form::Map(given) = &step.input.form {
        for place in Place::all_alternatives(std::slice::from_ref(&root))?.concat() {
            for name in place.declared() {
                if !given.contains_key(name) && !place.required().any(|other| other == name) {
                    search.omitted.insert(format!("input.{name}"));
                }
            }
        }
    }
    let UnreadableFile { path, media_types } = search.in_value(root, "input")?;

    let name = &model.id.name;
    let lacks_vision = !model.features.iter().any(|name| name == VISION_FEATURE);
    let (message, help) = if lacks_vision && media_types.iter().any(|name| is_image(name)) {
        (
            format!(
                "`{skill}` takes an image as `{path}`, which needs the feature `{VISION_FEATURE}`, \
                 and the {role} `{name}` lacks it"
            ),
            "use another model, or add `vision` to this model's `features` if it reads images",
        )
    } else {
        (
            format!(
                "`{skill}` takes a file as `{path}` that the {role} `{name}` cannot read: {}",
                media_types.join(", ")
            ),
            "a model reads text, PDFs and common images; convert the file in an earlier step",
        )
    };
    Some(Diagnostic::error(Code::MissingFeature, message, &step.span).help(help))
}

struct UnreadableFile {
    /// Where the file is in the input, as in `input.pages[]`.
    path: String,
    /// Every type that it may have.
    media_types: Vec<String>,
}

struct Search<'m> {
    model: &'m ModelProfile,
    /// The paths of the properties that the step does not give.
    omitted: HashSet<String>,
    /// The pointers of the subschemas that have been searched, since a schema may be recursive.
    visited: HashSet<String>,
}

impl Search<'_> {
    /// Finds a file that is unreadable whichever branch of its unions a value takes, other than
    /// null.
    fn in_value(&mut self, place: Place<'_>, path: &str) -> Option<UnreadableFile> {
        if self.omitted.contains(path) || !self.visited.insert(place.pointer().to_owned()) {
            return None;
        }

        let mut found = None;
        for branch in Place::all_alternatives(&[place])? {
            let is_null = |place: &Place<'_>| Kinds::allowed_by(place.schema) == Kinds::NULL;
            if !branch.iter().any(is_null) {
                found = Some(self.in_branch(&branch, path)?);
            }
        }
        found
    }

    fn in_branch(&mut self, branch: &[Place<'_>], path: &str) -> Option<UnreadableFile> {
        if let Some(file) = branch.iter().find(|place| place.is_file()) {
            let media_types = file.accepted_media_types();
            let may_be_no_file = Kinds::allowed_by(file.schema).overlaps(Kinds::STRING);
            if may_be_no_file || media_types.iter().any(|name| self.is_readable(name)) {
                return None;
            }
            return Some(UnreadableFile {
                path: path.to_owned(),
                media_types: media_types.into_iter().map(str::to_owned).collect(),
            });
        }

        for place in branch {
            for (name, property) in place.named("properties") {
                if let Some(found) = self.in_value(property, &format!("{path}.{name}")) {
                    return Some(found);
                }
            }

            let mut items = place.prefix_items();
            items.extend(place.rest_items());
            items.extend(place.child("additionalProperties"));
            for item in items {
                if let Some(found) = self.in_value(item, &format!("{path}[]")) {
                    return Some(found);
                }
            }
        }
        None
    }

    fn is_readable(&self, media_type: &str) -> bool {
        let is_registered = self.model.id.provider == REGISTERED;
        if !is_image(media_type) {
            return has_text(media_type) || is_registered;
        }

        let has_vision = self
            .model
            .features
            .iter()
            .any(|name| name == VISION_FEATURE);
        let is_any_format_sent = is_registered || self.model.has_own_tools;
        has_vision && (is_any_format_sent || !UNSENDABLE_IMAGES.contains(&media_type))
    }
}
