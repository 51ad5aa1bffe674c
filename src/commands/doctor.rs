//! `stipule doctor`

use stipule::Result;

use super::Context;
use crate::exit::Exit;
use crate::view;

pub(super) async fn execute(context: &Context) -> Result<Exit> {
    let checkup = context.project()?.checkup().await;
    context.out.result(&checkup, || view::doctor::account(&checkup));
    Ok(if checkup.ok { Exit::Done } else { Exit::Failed })
}
