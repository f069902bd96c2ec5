//! SELECT ... INTO OUTFILE. The file is made in a spool, and appears whole or not at all.

use std::collections::BTreeMap;

use arrow::datatypes::{Field, Schema};
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;
use hearth_formats::{FileWriter, WriteOptions};
use hearth_query::{
    rows::to_texts,
    statement::{Outfile, Warning},
};
use hearth_types::{ColumnType, Result, json};
use tokio::task::block_in_place;

use super::{Run, listing};
use crate::Outcome;

impl Run {
    pub(super) async fn outfile(&mut self, sql: &str, query: Box<ast::Query>, outfile: Outfile) -> Result<Outcome> {
        let (places, mut properties) = (&self.node.options.places, BTreeMap::from_iter(outfile.properties));
        let place = places.any(&outfile.path, &mut properties)?;
        let mut options = WriteOptions::new(place.path());
        // The format comes first, since the meaning of the others depends on it.
        let format = properties.remove_entry("format");
        format.into_iter().chain(properties).try_for_each(|(name, value)| options.set(&name, &value))?;
        let name = options.name(place.path(), rand::random());
        block_in_place(|| place.check_free(&name))?;

        let mut planned = self.node.engine.plan(sql, query, &self.scope().await?).await?;
        self.state.warnings.append(&mut planned.notes);
        let fields = planned.columns.iter().map(|column| {
            let field = Field::new(&column.label, column.data_type.clone(), true);
            if column.declared == Some(ColumnType::Json) { json::mark(field) } else { field }
        });
        let mut writer =
            FileWriter::new(place.spool(), Schema::new(fields.collect::<Vec<_>>()).into(), options, to_texts)?;
        let (mut batches, mut rows) = (planned.execute()?, 0);
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows() as u64;
            block_in_place(|| writer.write(&batch))?;
        }
        if let formulas @ 1.. = writer.formulas {
            let remedy = "'escape_formulas' = 'false' writes them as they are";
            let why = format!(
                "Texts that a spreadsheet would run as formulas now start with an apostrophe: {formulas}; {remedy}"
            );
            self.state.warnings.push(Warning::new(why));
        }
        let bytes =
            block_in_place(|| writer.finish().and_then(|file| place.create(&name, &file).map(|()| file.bytes())))?;
        let row = [1_u64.into(), rows.into(), bytes.into(), place.url(&name).into()];
        listing::table(["FileNumber", "TotalRows", "FileSize", "URL"], [row])
    }
}
