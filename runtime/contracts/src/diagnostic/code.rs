//! The stable names of what `check` can find. `docs/diagnostics.md` explains each.

macro_rules! codes {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Code {
            $($variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

codes! {
    UnreadableFile = "unreadable-file",
    Syntax = "syntax",
    Limit = "limit",
    UnknownKey = "unknown-key",
    MissingKey = "missing-key",
    Duplicate = "duplicate",
    InvalidValue = "invalid-value",
    InvalidSchema = "invalid-schema",
    InvalidExample = "invalid-example",
    InvalidExpression = "invalid-expression",
    UnknownName = "unknown-name",
    UnknownSchema = "unknown-schema",
    UnknownSkill = "unknown-skill",
    UnknownStep = "unknown-step",
    UnknownModel = "unknown-model",
    UnknownCapability = "unknown-capability",
    Cycle = "cycle",
    UnknownProperty = "unknown-property",
    MissingProperty = "missing-property",
    Mismatch = "mismatch",
    WrongOperand = "wrong-operand",
    NullInText = "null-in-text",
    NeverEqual = "never-equal",
    Unproved = "unproved",
    UnknownWorkflow = "unknown-workflow",
    NotGranted = "not-granted",
    HiddenRisk = "hidden-risk",
    UnsafeFlow = "unsafe-flow",
    MissingFeature = "missing-feature",
}
