//! Declarative, typed and durable workflows of LLM skills.
//!
//! Every operation of the command line is a method of [`Project`]:
//!
//! ```no_run
//! # async fn example() -> stipule::Result<()> {
//! let project = stipule::Project::find(".".as_ref())?;
//! let intake = project.runner("intake", stipule::RunOptions::default()).await?;
//! let run = intake.run(serde_json::json!({"message": "Order 48213 never came."}), None).await?;
//! println!("{} {}", run.status, run.output);
//! # Ok(())
//! # }
//! ```

pub use stipule_project::*;
