//! Finds the field of a schema that a column's header names.

use stipule_source::suggest;

use crate::cells::{CellType, quoted};
use crate::shape::Shape;

/// A longer header is taken for a sentence, and names no field.
const MAX_HEADER_BYTES: usize = 256;
const MAX_DEPTH: usize = 16;

/// The place in a record that a column fills.
#[derive(Clone, Debug)]
pub(crate) struct Field {
    /// The names that lead to it.
    pub path: Vec<String>,
    pub cell_type: CellType,
    /// Whether the schema has this name, and does not merely allow it.
    pub is_declared: bool,
    /// Whether the object that holds it must have it.
    pub is_required: bool,
}

impl Field {
    /// Returns the field that is the whole of a value.
    pub(crate) fn whole(cell_type: CellType) -> Self {
        Self {
            path: Vec::new(),
            cell_type,
            is_declared: true,
            is_required: false,
        }
    }

    /// Finds the field of a header such as `Due Date` or `customer.name`. Fails if two fit.
    pub(crate) fn find(shape: &Shape<'_>, header: &str) -> Result<Option<Self>, String> {
        let header = header.trim();
        if header.len() > MAX_HEADER_BYTES || header.matches('.').count() >= MAX_DEPTH {
            return Ok(None);
        }

        // A declared name may have dots in it.
        let split = header.split_once('.');
        if let Some((first, rest)) = split
            && !shape.declared().contains(header)
            && let Some(name) = find_name(shape, first)?
            && let Some(field) = Self::find(&shape.property(name), rest)?
        {
            return Ok(Some(field.under(name)));
        }
        if let Some(name) = find_name(shape, header)? {
            let mut field = Self::whole(shape.property(name).cell_type());
            field.is_required = shape.requires(name);
            return Ok(Some(field.under(name)));
        }
        if header.is_empty() || !shape.is_open() {
            return Ok(None);
        }

        if let Some((first, rest)) = split
            && !first.is_empty()
            && !rest.starts_with(' ')
            && let Some(mut field) = Self::find(&shape.property(first), rest)?
        {
            field.is_declared = false;
            return Ok(Some(field.under(first)));
        }
        let mut field = Self::whole(shape.property(header).cell_type());
        field.is_declared = false;
        Ok(Some(field.under(header)))
    }

    /// Returns this field as one of the property `name`.
    pub(crate) fn under(mut self, name: &str) -> Self {
        self.path.insert(0, name.to_owned());
        self
    }
}

fn find_name<'a>(shape: &Shape<'a>, header: &str) -> Result<Option<&'a str>, String> {
    let declared = shape.declared();
    if let Some(name) = declared.get(header) {
        return Ok(Some(name));
    }

    let simple = simplified(header);
    if simple.is_empty() {
        return Ok(None);
    }
    let near: Vec<_> = declared
        .into_iter()
        .filter(|name| simplified(name) == simple)
        .collect();
    if near.len() > 1 {
        let names = suggest::listed(near);
        return Err(format!(
            "the column {} fits each of {names}",
            quoted(header)
        ));
    }
    Ok(near.first().copied())
}

/// Returns a name's letters and digits in lower case, so that `Due Date` equals `due_date`.
pub(crate) fn simplified(name: &str) -> String {
    let kept = name.chars().filter(|character| character.is_alphanumeric());
    kept.flat_map(char::to_lowercase).collect()
}
