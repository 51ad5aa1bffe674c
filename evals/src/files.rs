//! Lists the places at which a case can name a file.

use serde_json::Value;

use crate::case::Case;

impl Case {
    /// Returns each value of the case that may have a file in it, apart from its input.
    pub fn values_beside_input(&mut self) -> Vec<&mut Value> {
        let mut values = Vec::new();
        values.extend(self.script.scope.values_mut());
        for fixture in &mut self.script.fixtures {
            values.extend(fixture.args.as_mut());
            values.extend(fixture.result.as_mut().ok());
        }
        values.extend(self.expect.as_mut());
        values
    }
}
