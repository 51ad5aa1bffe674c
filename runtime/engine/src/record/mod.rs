//! The documents that describe a run to people and programs. All are derived from the run's log.

mod decision;
mod decision_fold;
mod run;
mod timeline;
mod wait_outcome;

pub use self::decision::{Decision, ModelUsed, OtherSkill, SkillUsed, TurnTaken, UsedAs};
pub(crate) use self::decision_fold::arm;
pub use self::run::{FailedItems, Run, StepResult};
pub use self::timeline::{Span, SpanListener, SpanWork, Timeline};
pub use self::wait_outcome::{TakenEvent, WaitOutcome};
