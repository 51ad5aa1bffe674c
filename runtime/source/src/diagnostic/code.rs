//! The stable names of what `check` can find. `docs/reference/diagnostics.md` explains each.

/// Declares [`Code`], its list of variants and their names from one table, so that they agree.
macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// The kind of mistake that a diagnostic reports.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Code {
            $($(#[$doc])* $variant,)*
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Returns the name that users see, such as `unknown-key`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

codes! {
    /// A file is missing, too large, not text, or outside the project.
    UnreadableFile = "unreadable-file",
    /// A file is not YAML or JSON.
    Syntax = "syntax",
    /// Something is too large or is nested too deeply.
    Limit = "limit",
    /// A map has a key that means nothing there.
    UnknownKey = "unknown-key",
    /// A map lacks a key that it needs.
    MissingKey = "missing-key",
    /// A key is repeated, or two folders hold one version of a skill.
    Duplicate = "duplicate",
    /// A value is of the wrong kind for its key.
    InvalidValue = "invalid-value",
    /// A schema is invalid, or has a `$ref` that cannot be followed.
    InvalidSchema = "invalid-schema",
    /// A skill's example does not fit its schemas or its prompt.
    InvalidExample = "invalid-example",
    /// An expression or a template is malformed, or a placeholder is never filled in.
    InvalidExpression = "invalid-expression",
    /// An expression uses a name, filter, test, method or function that does not exist.
    UnknownName = "unknown-name",
    /// No `schemas` folder has a schema of that name.
    UnknownSchema = "unknown-schema",
    /// No skill has that id, or none of its versions is in the range.
    UnknownSkill = "unknown-skill",
    /// The workflow has no such step.
    UnknownStep = "unknown-step",
    /// `stipule.yaml` has no such model.
    UnknownModel = "unknown-model",
    /// A capability is not bound, or is not required by the skill that uses it.
    UnknownCapability = "unknown-capability",
    /// Steps wait for each other, or a workflow runs itself.
    Cycle = "cycle",
    /// An expression reads a property that is not declared, or `with` gives one.
    UnknownProperty = "unknown-property",
    /// `with` or `output` lacks a property that its reader requires.
    MissingProperty = "missing-property",
    /// A value can break the schema of its reader.
    Mismatch = "mismatch",
    /// An operator, a filter or `for_each` can be given a type that it does not take.
    WrongOperand = "wrong-operand",
    /// Null can be written into text.
    NullInText = "null-in-text",
    /// A comparison is with a value that cannot occur.
    NeverEqual = "never-equal",
    /// Too little is known to decide, so the value is checked only when it runs.
    Unproved = "unproved",
    /// No workflow has that name.
    UnknownWorkflow = "unknown-workflow",
    /// No rule of policy could allow a call, or one always denies it.
    NotGranted = "not-granted",
    /// A skill's `risk` is lower than that of a capability that it requires.
    HiddenRisk = "hidden-risk",
    /// Untrusted and private data can go out through a model, with no approval.
    UnsafeFlow = "unsafe-flow",
    /// A model or its fallback lacks tools, or a feature that a skill asks for.
    MissingFeature = "missing-feature",
    /// A step has no counterpart for an entry of `allowed-tools` in a SKILL.md.
    MissingTool = "missing-tool",
}
