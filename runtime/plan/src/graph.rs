//! The part of a plan that never changes: a workflow and its child workflows.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;
use stipule_contracts::Digest;
use stipule_contracts::schema::SchemaLoader;
use stipule_source::yaml::Node;
use stipule_source::{Diagnostic, Files, Report, Source};

use crate::workflow::{Task, Workflow};

/// A workflow and every workflow that it calls, as they were read.
///
/// A run is pinned to its graph. The models, capabilities, policy and skill versions are
/// [`Bindings`](crate::Bindings), and [`Graph::bind`] makes a plan from the two without reading
/// anything again.
#[derive(Debug)]
pub struct Graph {
    pub(crate) root: Arc<Workflow>,
    /// The child workflows at every depth, by the names that steps call them.
    pub(crate) children: IndexMap<String, Arc<Workflow>>,
    /// What today's reader finds wrong with stored sources. Whether that matters depends on what
    /// the graph is bound for.
    pub(crate) diagnostics: Vec<Diagnostic>,
}

/// The sources of a graph, as a store keeps them.
#[derive(Clone, Debug, Default)]
pub struct StoredWorkflows {
    /// The name of the root workflow.
    pub name: String,
    /// The source of the root workflow.
    pub source: Value,
    /// The source of each child workflow, with the name that steps call it.
    pub children: Vec<(String, Value)>,
}

impl Graph {
    pub(crate) fn new(root: Arc<Workflow>, children: IndexMap<String, Arc<Workflow>>) -> Arc<Self> {
        Arc::new(Self {
            root,
            children,
            diagnostics: Vec::new(),
        })
    }

    /// Reads a graph back from its stored sources.
    ///
    /// Stored sources have their schemas written in, so nothing is read from `files`. This fails
    /// only if a source is no workflow at all. Any other mistake is judged when the graph is bound.
    pub fn from_stored(
        stored: &StoredWorkflows,
        files: &Files,
    ) -> Result<Arc<Self>, Vec<Diagnostic>> {
        let report = Report::default();
        let Some(root) = read_stored(&stored.name, &stored.source, files, &report) else {
            return Err(report.finish());
        };

        let mut children = IndexMap::new();
        for (name, source) in &stored.children {
            let Some(child) = read_stored(name, source, files, &report) else {
                return Err(report.finish());
            };
            children.insert(name.clone(), child);
        }

        Ok(Arc::new(Self {
            root,
            children,
            diagnostics: report.finish(),
        }))
    }

    /// Returns the workflow at the top.
    pub fn root(&self) -> &Workflow {
        &self.root
    }

    /// Returns the child workflows at every depth, each with the name that steps call it.
    pub fn children(&self) -> impl Iterator<Item = (&str, &Workflow)> {
        self.children
            .iter()
            .map(|(name, child)| (name.as_str(), &**child))
    }

    /// Returns the digest of the root workflow's source.
    pub fn digest(&self) -> &Digest {
        self.root.digest()
    }

    /// Follows the names of nested steps down from the root, and returns each name with the
    /// workflow in which it was looked up.
    ///
    /// The walk ends after the first name that is not a `workflow` step.
    pub fn walk<'n>(
        &self,
        step_names: impl IntoIterator<Item = &'n str>,
    ) -> Vec<(&Workflow, &'n str)> {
        let mut visited = Vec::new();
        let mut workflow = self.root();
        for name in step_names {
            visited.push((workflow, name));
            match self.called_by(workflow, name) {
                Some(child) => workflow = child,
                None => break,
            }
        }
        visited
    }

    /// Returns the child workflow that a step runs, if it runs one.
    fn called_by(&self, workflow: &Workflow, step: &str) -> Option<&Workflow> {
        let Some(Task::Workflow(name, _)) = &workflow.steps.get(step)?.task else {
            return None;
        };
        self.children.get(name).map(Arc::as_ref)
    }
}

fn read_stored(
    name: &str,
    source: &Value,
    files: &Files,
    report: &Report,
) -> Option<Arc<Workflow>> {
    let span = Source::stored(format!("{name} (stored)"), name).whole();
    let schemas = SchemaLoader {
        files,
        folder: Path::new(""),
    };
    Workflow::read(Node::from_json(source, &span), name, schemas, report).map(Arc::new)
}
