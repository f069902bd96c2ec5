//! Runs a search of a shape seen before, with no planning.
//!
//! In a cluster the read barrier takes about as long as the search. So the search starts at once, on the catalog at
//! hand, and its rows count only if the barrier then shows that its tablets have not changed.

use std::{pin::pin, sync::Arc};

use arrow::array::RecordBatch;
use futures::future::{Either, select};
use hearth_catalog::Catalog;
use hearth_query::{
    plan::Template,
    text::{KeyLiteral, VectorText},
};
use hearth_types::Result;

use crate::{node::Node, session::State};

/// `None` when the template does not suit the table as it is now, or the statement's values.
type Found = Result<Option<Vec<RecordBatch>>>;

/// A template, with the values of one statement.
pub(crate) struct Call<'a> {
    pub template: &'a Template,
    pub vector: VectorText<'a>,
    pub literals: &'a [KeyLiteral<'a>],
}

impl Call<'_> {
    pub async fn run_on(&self, node: &Node, catalog: &Catalog, state: &State) -> Found {
        let Self { template, vector, literals } = *self;
        let vector = template.vector(&node.backends, catalog, vector, literals).await;
        let Some(search) = vector.and_then(|vector| template.bind(catalog, vector, literals, state.settings.tuning))
        else {
            return Ok(None);
        };
        template.run(&node.backends, catalog, search, &state.late_warnings).await.map(Some)
    }

    pub async fn run(&self, node: &Node, state: &State) -> Found {
        let Self { template, vector, literals } = *self;
        if matches!(vector, VectorText::Subquery(_)) {
            return self.run_on(node, &*node.snapshot().await?, state).await;
        }
        let at_hand = node.machine.current();
        let Some(vector) = template.vector(&node.backends, &at_hand, vector, literals).await else { return Ok(None) };
        let bind = |catalog: &Catalog| template.bind(catalog, vector.clone(), literals, state.settings.tuning);
        let Some(early) = bind(&at_hand) else { return Ok(None) };
        let tablets = early.read.tablets.clone();
        let (barrier, searching) =
            (pin!(node.snapshot()), pin!(template.run(&node.backends, &at_hand, early, &state.late_warnings)));
        let (catalog, found) = match select(barrier, searching).await {
            Either::Left((catalog, searching)) => (catalog?, Either::Left(searching)),
            Either::Right((found, barrier)) => (barrier.await?, Either::Right(std::future::ready(found))),
        };
        if !Arc::ptr_eq(&catalog, &at_hand) {
            let Some(search) = bind(&catalog) else { return Ok(None) };
            if !search.read.tablets.iter().map(Arc::as_ptr).eq(tablets.iter().map(Arc::as_ptr)) {
                return template.run(&node.backends, &catalog, search, &state.late_warnings).await.map(Some);
            }
        }
        found.await.map(Some)
    }
}
