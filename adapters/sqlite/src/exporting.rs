//! Reading every row, for a copy into another store.

use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde_json::{Map, Value};
use stipule_engine::store::{Rows, StoreError, TABLES};

use crate::database::Fault;
use crate::drivers::Drivers;

const BYTES_AT_ONCE: usize = 4 << 20;

/// All of it is of one moment. `take` says whether to go on.
pub(crate) fn export(
    db: &Connection,
    drivers: &Drivers,
    mut take: impl FnMut(Rows) -> bool,
) -> Result<(), Fault> {
    let moment = db.unchecked_transaction()?;
    let mut driven = moment.prepare("SELECT id, driver FROM runs WHERE driver IS NOT NULL")?;
    for found in driven.query_map([], |row| {
        Ok((row.get::<_, String>(0)?, row.get::<_, String>(1)?))
    })? {
        let (run, driver) = found?;
        if drivers.is_alive(&driver)? {
            let why = format!(
                "run {run} is under way; stop the process that drives it, or its end would not be copied"
            );
            return Err(Fault::Store(StoreError::Unavailable(why)));
        }
    }
    for table in TABLES {
        let mut all = moment.prepare(&format!("SELECT * FROM {table}"))?;
        let columns: Vec<_> = all.column_names().map(str::to_owned).collect();
        let (mut rows, mut json) = (all.query([])?, String::new());
        let mut flush = |json: &mut String| {
            json.is_empty()
                || take(Rows {
                    table,
                    json: std::mem::take(json) + "]",
                })
        };
        while let Some(row) = rows.next()? {
            let cell =
                |(index, name): (usize, &String)| Ok((name.clone(), value(row.get_ref(index)?)?));
            let object: Map<_, _> = columns
                .iter()
                .enumerate()
                .map(cell)
                .collect::<rusqlite::Result<_>>()?;
            json.push(if json.is_empty() { '[' } else { ',' });
            json += &Value::Object(object).to_string();
            if json.len() > BYTES_AT_ONCE && !flush(&mut json) {
                return Ok(());
            }
        }
        flush(&mut json);
    }
    Ok(())
}

fn value(cell: ValueRef<'_>) -> rusqlite::Result<Value> {
    Ok(match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        text => text.as_str()?.into(),
    })
}
