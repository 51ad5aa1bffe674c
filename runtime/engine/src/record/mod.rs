//! The documents that describe a run to people and programs. All are derived from its log.

mod decision;
mod run;

pub use self::decision::{Decision, ModelUsed, SkillUsed};
pub use self::run::{Run, StepResult};
