//! A conversation with a model. Each message is a run of one `prompt` step, so `why` can explain
//! any answer.

use std::path::Path;

use serde_json::json;
use stipule_contracts::schema::Schemas;
use stipule_contracts::skill::text_schema;
use stipule_contracts::yaml::Node;
use stipule_contracts::{Report, Source};
use stipule_engine::record::Run;
use stipule_plan::Workflow;
use stipule_prompts::message::Reach;

use super::Composer;
use crate::skills::{Catalog, Registry, Versions};
use crate::{Error, Project, Remarks, Result, RunOptions};

pub struct Chat<'a> {
    project: &'a Project,
    options: RunOptions,
    history: Vec<(String, String)>,
    /// What earlier messages referred to stays in reach of the `Skill` tool.
    addresses: indexmap::IndexSet<(String, String)>,
}

impl Project {
    /// Skills that cannot be read are told of now, and not again with each message.
    pub fn chat(&self, options: RunOptions) -> Result<Chat<'_>> {
        self.users_catalog(&self.config_with(options.model.as_deref())?);
        Ok(Chat {
            project: self,
            options,
            history: Vec::new(),
            addresses: indexmap::IndexSet::new(),
        })
    }
}

impl Chat<'_> {
    /// A message that gets no answer is left out of the history.
    pub async fn say(&mut self, message: &str) -> Result<Run> {
        let (project, report) = (self.project, Report::default());
        let mut config = project.config_with(self.options.model.as_deref())?;
        config
            .models
            .values_mut()
            .for_each(|model| model.prefer_streams());
        let (catalog, registry) = (
            Catalog::with_home(&project.files, &config.skill_paths),
            Registry::default(),
        );
        let mut turn = Composer::new(project, &catalog, &config, Reach::Act).turn(&[message])?;
        self.addresses.extend(
            turn.composed
                .loadable
                .iter_mut()
                .flat_map(|loadable| loadable.addresses.drain(..)),
        );
        if !self.addresses.is_empty() {
            turn.composed
                .loadable
                .get_or_insert_default()
                .addresses
                .extend(self.addresses.iter().cloned());
        }
        turn.composed.history.clone_from(&self.history);
        let said = turn.composed.opening.around(message);
        let versions = Versions {
            chat_turn: Some(&turn),
            ..Versions::usual(project, &catalog, &registry)
        };
        let plan = stipule_plan::check(
            || workflow(project, &report),
            &versions,
            &config.settings,
            &report,
        );
        let plan = plan.ok_or_else(|| {
            let first = report.finish().into_iter().next();
            Error::Usage {
                message: first
                    .as_ref()
                    .map(|it| it.message.clone())
                    .unwrap_or_default(),
                help: first.and_then(|it| it.help),
            }
        })?;
        // Its answer is streamed to this terminal, and its skills may be in this user's home
        // folder.
        let runner = Project {
            drives_itself: true,
            ..project.clone()
        }
        .runner_of(plan, &config, self.options.clone(), Remarks::default())?;
        let run = runner.run(json!({"message": message}), None).await?;
        self.history.extend(
            run.output["text"]
                .as_str()
                .map(|answer| (said, answer.to_owned())),
        );
        Ok(run)
    }

    pub fn forget(&mut self) {
        (self.history, self.addresses) = Default::default();
    }
}

/// The message is a value in it, so that nothing a person types is taken for an expression.
fn workflow(project: &Project, report: &Report) -> Option<Workflow> {
    let steps = json!({"reply": {"prompt": "${{ input.message }}"}});
    let written = json!({"input_schema": text_schema("message"), "steps": steps, "output": "${{ steps.reply.output }}"});
    let schemas = Schemas {
        files: &project.files,
        folder: Path::new(""),
    };
    Workflow::read(
        Node::from_json(&written, &Source::new("chat", "chat").whole()),
        "chat",
        schemas,
        report,
    )
}
