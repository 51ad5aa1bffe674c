//! Draws the dependencies between steps as `git log --graph` does.
//!
//! Each step's result runs down a lane until the last step that reads it.

use std::collections::HashMap;

use stipule_plan::StepOutline;

/// A graph wider than this is easier to read from each step's list of needs.
const MAX_LANES: usize = 12;

/// The part of the graph that stands beside one step.
pub(super) struct GraphRow {
    /// The line with the step's own node.
    pub node: String,
    /// The line that continues the lanes beside the step's details.
    pub below: String,
}

/// Returns a row for each step, or `None` if the graph is too wide to draw.
pub(super) fn draw(steps: &[StepOutline]) -> Option<Vec<GraphRow>> {
    let mut graph = Graph::new(steps);

    let mut rows = Vec::new();
    for step in steps {
        rows.push(graph.add(step));
        if graph.lanes.len() > MAX_LANES {
            return None;
        }
    }
    Some(rows)
}

/// What a lane has to do with the step that is being drawn.
#[derive(Clone, Copy, PartialEq)]
enum Crossing {
    /// The lane carries no result.
    Free,
    /// The step does not read the lane's result.
    Passes,
    /// The step reads the result, and so does a later step.
    Branches,
    /// The step is the last to read the result.
    Ends,
}

struct Graph<'a> {
    /// For each step that is read, the name of the last step that reads it.
    last_readers: HashMap<&'a str, &'a str>,
    /// The step whose result each lane carries.
    lanes: Vec<Option<&'a str>>,
}

impl<'a> Graph<'a> {
    fn new(steps: &'a [StepOutline]) -> Self {
        let mut last_readers = HashMap::new();
        for step in steps {
            for need in &step.needs {
                last_readers.insert(need.as_str(), step.name.as_str());
            }
        }

        Self {
            last_readers,
            lanes: Vec::new(),
        }
    }

    /// Draws the next step, and updates the lanes for the steps after it.
    fn add(&mut self, step: &'a StepOutline) -> GraphRow {
        let mut crossings: Vec<_> = self
            .lanes
            .iter()
            .map(|lane| self.crossing(*lane, step))
            .collect();

        let own_lane = choose_lane(&crossings);
        if own_lane == self.lanes.len() {
            self.lanes.push(None);
            crossings.push(Crossing::Free);
        }

        for (lane, crossing) in self.lanes.iter_mut().zip(&crossings) {
            if *crossing == Crossing::Ends {
                *lane = None;
            }
        }
        if self.last_readers.contains_key(step.name.as_str()) {
            self.lanes[own_lane] = Some(&step.name);
        }

        GraphRow {
            node: node_line(&crossings, own_lane),
            below: self.continuation_line(),
        }
    }

    fn crossing(&self, lane: Option<&str>, step: &StepOutline) -> Crossing {
        match lane {
            None => Crossing::Free,
            Some(source) if self.last_readers[source] == step.name => Crossing::Ends,
            Some(source) if step.needs.iter().any(|need| need == source) => Crossing::Branches,
            Some(_) => Crossing::Passes,
        }
    }

    fn continuation_line(&self) -> String {
        let mut line = String::new();
        for lane in &self.lanes {
            line += if lane.is_some() { "│ " } else { "  " };
        }
        line.trim_end().to_owned()
    }
}

/// Chooses the lane of a step's node: one that ends there, or else a free one, or else a new one.
fn choose_lane(crossings: &[Crossing]) -> usize {
    let first = |wanted| crossings.iter().position(|crossing| *crossing == wanted);
    first(Crossing::Ends)
        .or_else(|| first(Crossing::Free))
        .unwrap_or(crossings.len())
}

/// Draws a step's node, and the horizontal line that joins it to the lanes that it reads.
fn node_line(crossings: &[Crossing], own_lane: usize) -> String {
    let mut left = own_lane;
    let mut right = own_lane;
    for (lane, crossing) in crossings.iter().enumerate() {
        if matches!(crossing, Crossing::Branches | Crossing::Ends) {
            left = left.min(lane);
            right = right.max(lane);
        }
    }

    let mut line = String::new();
    for (lane, crossing) in crossings.iter().enumerate() {
        let filler = if (left..right).contains(&lane) {
            '─'
        } else {
            ' '
        };
        let symbol = match crossing {
            _ if lane == own_lane => '●',
            Crossing::Ends if lane == left => '╰',
            Crossing::Ends if lane == right => '╯',
            Crossing::Ends => '┴',
            Crossing::Branches if lane == left => '├',
            Crossing::Branches if lane == right => '┤',
            Crossing::Branches => '┼',
            Crossing::Passes => '│',
            Crossing::Free => filler,
        };
        line.push(symbol);
        line.push(filler);
    }
    line.trim_end().to_owned()
}
