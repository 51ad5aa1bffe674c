//! What an `assert` step demands, and what it says when that does not hold.

use stipule_source::yaml::{Fields, Node};

use crate::expression::Expression;

/// The condition of an `assert` step, with its message.
#[derive(Clone, Debug)]
pub struct Assertion {
    /// The step fails unless this holds.
    pub condition: Expression,
    /// The text of the failure. It is evaluated only if the condition does not hold.
    pub message: Option<Expression>,
}

impl Assertion {
    pub(super) fn read(condition: &Node, fields: &mut Fields<'_>) -> Option<Self> {
        let message = fields.optional("message", |node| {
            node.text()?;
            Expression::prose(node)
        });
        let condition = condition.excerpt().and_then(Expression::bare);

        Some(Self {
            condition: fields.report().keep(condition)?,
            message,
        })
    }

    /// Returns the condition on one line, as `plan` and the default message quote it.
    pub fn quoted(&self) -> String {
        crate::outline::one_line(self.condition.text())
    }

    pub(crate) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        std::iter::once(&self.condition).chain(&self.message)
    }
}
