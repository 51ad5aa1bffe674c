//! Lets the rest of a column decide between two conventions, such as day first or month first.

/// What a cell means under each of two conventions, where it means anything.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Readings<T> {
    /// It means the same under both.
    Same(T),
    OnlyFirst(T),
    OnlySecond(T),
    Different(T, T),
}

impl<T: PartialEq> Readings<T> {
    /// Returns nothing if neither convention can read the cell.
    pub(crate) fn of(first: Option<T>, second: Option<T>) -> Option<Self> {
        match (first, second) {
            (None, None) => None,
            (Some(first), None) => Some(Self::OnlyFirst(first)),
            (None, Some(second)) => Some(Self::OnlySecond(second)),
            (Some(first), Some(second)) if first == second => Some(Self::Same(first)),
            (Some(first), Some(second)) => Some(Self::Different(first, second)),
        }
    }
}

/// Which conventions the cells of a column have shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Evidence {
    pub has_first: bool,
    pub has_second: bool,
}

impl Evidence {
    pub(crate) fn add<T>(&mut self, readings: &Readings<T>) {
        match readings {
            Readings::OnlyFirst(_) => self.has_first = true,
            Readings::OnlySecond(_) => self.has_second = true,
            Readings::Same(_) | Readings::Different(..) => {}
        }
    }

    pub(crate) fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// Returns what a cell means in this column, or both readings if the column does not decide.
    pub(crate) fn choose<T>(self, readings: Readings<T>) -> Result<T, [T; 2]> {
        match readings {
            Readings::Same(value) | Readings::OnlyFirst(value) | Readings::OnlySecond(value) => {
                Ok(value)
            }
            Readings::Different(first, _) if self.has_first && !self.has_second => Ok(first),
            Readings::Different(_, second) if self.has_second && !self.has_first => Ok(second),
            Readings::Different(first, second) => Err([first, second]),
        }
    }

    /// Says why the column does not decide.
    pub(crate) fn why_undecided(self) -> &'static str {
        if self.is_empty() {
            "no other cell of the column shows which"
        } else {
            "the column has cells of both kinds"
        }
    }
}
