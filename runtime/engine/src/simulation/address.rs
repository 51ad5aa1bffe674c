//! The way in which a test names a step, or some of its items and rounds.

use std::fmt;

use crate::Path;

/// A [`Path`] in which the number of any item or round may be left out, and then stands for all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// The steps that lead to the work, from the outermost. There is at least one.
    pub segments: Vec<Segment>,
}

/// One step of an [`Address`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Segment {
    /// The name of the step.
    pub name: String,
    /// The index of an item, from 0.
    pub item: Option<usize>,
    /// The number of a round, from 1.
    pub round: Option<usize>,
}

impl Address {
    /// Parses text such as `draft`, `draft[3]`, `draft#2` or `review[3]/draft`.
    pub fn parse(text: &str) -> Option<Self> {
        let segments = text.split('/').map(Segment::parse).collect::<Option<_>>()?;
        Some(Self { segments })
    }

    /// Returns the address of exactly the work at `path`. The run itself has none.
    pub fn of(path: &Path) -> Option<Self> {
        Self::parse(path.as_str())
    }

    /// Returns the path that has the same numbers.
    pub fn to_path(&self) -> Path {
        Path::root().step(&self.to_string())
    }

    /// Returns whether all the work that `other` names is among the work that this names.
    pub fn includes(&self, other: &Self) -> bool {
        let mut pairs = self.segments.iter().zip(&other.segments);
        self.segments.len() == other.segments.len() && pairs.all(|(own, other)| own.includes(other))
    }

    /// Returns how many items and rounds it names.
    pub(super) fn specificity(&self) -> usize {
        let numbers = self.segments.iter();
        numbers
            .flat_map(|segment| [segment.item, segment.round])
            .flatten()
            .count()
    }
}

impl Segment {
    fn parse(text: &str) -> Option<Self> {
        let mut name = text;

        let mut round = None;
        if let Some((before, number)) = name.split_once('#') {
            round = Some(number.parse().ok()?);
            name = before;
        }

        let mut item = None;
        if let Some((before, index)) = name.split_once('[') {
            item = Some(index.strip_suffix(']')?.parse().ok()?);
            name = before;
        }

        if name.is_empty() || round == Some(0) {
            return None;
        }
        Some(Self {
            name: name.to_owned(),
            item,
            round,
        })
    }

    fn includes(&self, other: &Self) -> bool {
        self.name == other.name
            && (self.item.is_none() || self.item == other.item)
            && (self.round.is_none() || self.round == other.round)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, segment) in self.segments.iter().enumerate() {
            if position > 0 {
                f.write_str("/")?;
            }
            f.write_str(&segment.name)?;
            if let Some(item) = segment.item {
                write!(f, "[{item}]")?;
            }
            if let Some(round) = segment.round {
                write!(f, "#{round}")?;
            }
        }
        Ok(())
    }
}
