//! What a schema wants at one place in a record.

use indexmap::IndexSet;
use serde_json::Value;
use stipule_contracts::Schema;
use stipule_contracts::schema::{Kinds, Place};

use crate::cells::CellType;
use crate::dates::DateFormat;

/// The subschemas for one value. It fits if it is valid under all of any one alternative.
#[derive(Clone)]
pub(crate) struct Shape<'a> {
    alternatives: Vec<Vec<Place<'a>>>,
}

impl<'a> Shape<'a> {
    /// Returns the shape of a whole value. Without a schema, anything fits.
    pub(crate) fn of(schema: Option<&'a Schema>) -> Self {
        let mut places = Vec::new();
        places.extend(schema.map(Schema::root));
        Self::expanded(vec![places])
    }

    /// Splits each alternative at its unions, and follows its references.
    fn expanded(conjunctions: Vec<Vec<Place<'a>>>) -> Self {
        let mut alternatives = Vec::new();
        for places in conjunctions {
            let found = Place::all_alternatives(&places);
            for alternative in found.unwrap_or_else(|| vec![places]) {
                if !alternatives.contains(&alternative) {
                    alternatives.push(alternative);
                }
            }
        }
        Self { alternatives }
    }

    pub(crate) fn kinds(&self) -> Kinds {
        let each = self
            .alternatives
            .iter()
            .map(|places| Kinds::allowed_by_all(places));
        each.fold(Kinds::NONE, Kinds::or)
    }

    /// Returns the alternatives that are objects with fields, which a file is not.
    fn objects(&self) -> impl Iterator<Item = &Vec<Place<'a>>> {
        self.alternatives.iter().filter(|places| {
            let is_object = Kinds::allowed_by_all(places).overlaps(Kinds::OBJECT);
            is_object && !places.iter().any(Place::is_file)
        })
    }

    pub(crate) fn declared(&self) -> IndexSet<&'a str> {
        self.objects().flatten().flat_map(Place::declared).collect()
    }

    pub(crate) fn requires(&self, name: &str) -> bool {
        let requires = |place: &Place<'_>| place.required().any(|required| required == name);
        self.objects().all(|places| places.iter().any(requires))
    }

    /// Returns whether properties that are not declared are kept.
    pub(crate) fn is_open(&self) -> bool {
        let forbids = |place: &Place<'_>| place.schema["additionalProperties"] == false;
        self.objects()
            .any(|places| !Place::is_closed(places) && !places.iter().any(forbids))
    }

    pub(crate) fn property(&self, name: &str) -> Self {
        let mut conjunctions = Vec::new();
        for places in self.objects() {
            let found: Vec<_> = places
                .iter()
                .filter_map(|place| place.property(name))
                .collect();
            if !found.is_empty() {
                conjunctions.push(found);
            }
        }
        if conjunctions.is_empty() {
            return Self::of(None);
        }
        Self::expanded(conjunctions)
    }

    fn items(&self) -> Self {
        let mut conjunctions = Vec::new();
        for places in &self.alternatives {
            if Kinds::allowed_by_all(places).overlaps(Kinds::LIST) {
                conjunctions.push(places.iter().filter_map(|place| place.item(0)).collect());
            }
        }
        Self::expanded(conjunctions)
    }

    /// Returns how a cell with this value is read.
    pub(crate) fn cell_type(&self) -> CellType {
        let mut cell_type = self.cell_type_without_items();
        if cell_type.kinds.overlaps(Kinds::LIST) {
            cell_type.item = Some(Box::new(self.items().cell_type_without_items()));
        }
        cell_type
    }

    fn cell_type_without_items(&self) -> CellType {
        let mut cell_type = CellType::of(Kinds::NONE);
        for places in &self.alternatives {
            let mut kinds = Kinds::allowed_by_all(places);
            if let Some(constants) = places.iter().find_map(constants) {
                cell_type.constants.extend_from_slice(constants);
                let listed = constants.iter().map(Kinds::of).fold(Kinds::NONE, Kinds::or);
                kinds = kinds.and(listed).without(Kinds::STRING);
            } else if places.iter().any(Place::is_file) {
                cell_type.is_file = true;
                kinds = kinds.without(Kinds::OBJECT);
            } else if let Some(format) = places.iter().find_map(date_format)
                && kinds.overlaps(Kinds::STRING)
            {
                cell_type.date_format = Some(format);
                kinds = kinds.and(Kinds::NULL);
            }
            cell_type.kinds = cell_type.kinds.or(kinds);
        }
        cell_type
    }
}

fn constants<'a>(place: &Place<'a>) -> Option<&'a [Value]> {
    match place.schema.get("const") {
        Some(constant) => Some(std::slice::from_ref(constant)),
        None => place.schema["enum"].as_array().map(Vec::as_slice),
    }
}

fn date_format(place: &Place<'_>) -> Option<DateFormat> {
    match place.schema["format"].as_str()? {
        "date" => Some(DateFormat::Date),
        "date-time" => Some(DateFormat::DateTime),
        _ => None,
    }
}
