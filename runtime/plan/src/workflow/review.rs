//! What an `approval` step shows to a person, and what it lets them correct.

use stipule_contracts::Schema;
use stipule_contracts::schema::SchemaLoader;
use stipule_source::Report;
use stipule_source::yaml::{Fields, Node};

use crate::expression::{Expression, Formula};
use crate::policy::{Approval, lint_schema};

/// An `approval` step, apart from its text, which is the step's input.
#[derive(Clone, Debug)]
pub struct Review {
    /// Who may answer.
    pub approval: Approval,
    /// A map of the values that the person is shown.
    pub show: Option<Formula>,
    /// The value that the person may correct.
    pub edit: Option<Editable>,
}

/// The `edit` of an `approval` step.
#[derive(Clone, Debug)]
pub struct Editable {
    /// The value that is proposed.
    pub value: Formula,
    /// What the proposed value and any correction must fit.
    pub schema: Schema,
}

impl Review {
    /// Returns nothing if its `edit` has a mistake, since the step's output is then unknown.
    pub(super) fn read(fields: &mut Fields<'_>, schemas: SchemaLoader<'_>) -> Option<Self> {
        let report = fields.report();
        let approvers = Approval::read_approvers(fields);
        let show = fields.optional("show", |node| {
            let help = "give each value a label, as in `show: {invoice: \"${{ input.invoice }}\"}`";
            node.map().map_err(|error| error.help(help))?;
            Ok(Formula::read(node, report))
        });
        let edit = match fields.get("edit") {
            Some(node) => Some(Editable::read(node, schemas, report)?),
            None => None,
        };

        Some(Self {
            approval: Approval { approvers },
            show,
            edit,
        })
    }

    /// Returns the expressions of `show` and `edit`.
    pub fn expressions(&self) -> Vec<&Expression> {
        let mut expressions = Vec::new();
        if let Some(show) = &self.show {
            expressions.extend(show.expressions());
        }
        if let Some(edit) = &self.edit {
            expressions.extend(edit.value.expressions());
        }
        expressions
    }
}

impl Editable {
    fn read(node: &Node, schemas: SchemaLoader<'_>, report: &Report) -> Option<Self> {
        Fields::read(node, "`edit`", report, |fields| {
            let value = fields.require("value");
            let schema = fields.required("schema", |node| schemas.read(node));
            lint_schema(schema.as_ref(), report);

            Some(Self {
                value: Formula::read(value?, report),
                schema: schema?,
            })
        })
    }
}
