//! The table functions `local(...)` and `s3(...)`. Their files are read on the frontend.

use std::{collections::BTreeMap, fmt, sync::Arc};

use arrow::{
    array::{RecordBatch, RecordBatchOptions, new_null_array},
    datatypes::{Schema, SchemaRef},
};
use async_trait::async_trait;
use datafusion::{
    catalog::{Session, TableProvider},
    error::Result as DfResult,
    execution::{SendableRecordBatchStream, TaskContext},
    logical_expr::{Expr, TableType},
    physical_plan::{
        ExecutionPlan,
        stream::RecordBatchStreamAdapter,
        streaming::{PartitionStream, StreamingTableExec},
    },
    sql::sqlparser::ast::{self, BinaryOperator, FunctionArg, FunctionArgExpr, TableFactor},
};
use futures::{StreamExt, TryStreamExt};
use hearth_formats::{Chunk, Depth, File, Origin, Others, Places, ReadOptions, Wanted, WantedColumn};
use hearth_types::{Column, ColumnType, Error, FieldId, Result, excerpt};

use crate::{error::to_datafusion, rows::convert, statement::parse_type};

pub(super) fn is_file_function(name: &str) -> bool {
    ["local", "s3", "faiss"].iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// Replaces `'a' = 'b', ...`, which would be planned as comparisons, with one string. False for any other table.
pub(super) fn pack_arguments(table: &mut TableFactor) -> Result<bool> {
    let TableFactor::Table { name, args: Some(args), .. } = table else { return Ok(false) };
    if !is_file_function(&name.to_string()) {
        return Ok(false);
    }
    let text = |expr: &ast::Expr| match expr {
        ast::Expr::Value(value) => value.value.clone().into_string(),
        _ => None,
    };
    let property = |(at, arg): (usize, &FunctionArg)| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::BinaryOp { left, op: BinaryOperator::Eq, right })) => {
            Some((text(left)?.to_lowercase(), text(right)?))
        }
        FunctionArg::Unnamed(FunctionArgExpr::Expr(path)) if at == 0 => Some(("uri".into(), text(path)?)),
        _ => None,
    };
    let properties = args.args.iter().enumerate().map(property).collect::<Option<BTreeMap<_, _>>>();
    let properties = properties.filter(|properties| properties.len() == args.args.len());
    let properties = properties.ok_or_else(|| {
        Error::invalid(format_args!("{name}() takes a path and pairs such as 'format' = 'csv', each once"))
    })?;
    let packed = ast::Value::SingleQuotedString(serde_json::to_string(&properties).map_err(Error::internal)?);
    args.args = vec![FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::value(packed)))];
    Ok(true)
}

/// The path, and the other properties.
pub(super) fn unpack_arguments(function: &str, args: &[Expr]) -> Result<(String, BTreeMap<String, String>)> {
    let packed = args.first().and_then(|arg| arg.as_literal()?.try_as_str()?);
    let packed = packed.and_then(|text| serde_json::from_str(text).ok());
    let mut properties: BTreeMap<String, String> =
        packed.ok_or_else(|| Error::unsupported(format_args!("{function}() here")))?;
    let path = properties.remove("uri").or_else(|| properties.remove("file_path"));
    let path = path.ok_or_else(|| {
        Error::invalid(format_args!("{function}() needs a path, as its first argument or as 'uri' or 'file_path'"))
    })?;
    Ok((path, properties))
}

#[derive(Clone)]
pub(super) struct FileTable {
    files: Vec<File>,
    options: ReadOptions,
    wanted: Wanted,
    /// The positions of the schema's columns among the wanted ones.
    projection: Vec<usize>,
    schema: SchemaRef,
    is_inferred: bool,
}

impl fmt::Debug for FileTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} files", self.files.len())
    }
}

/// `a:int;b:decimal(10,2)`
fn stated_columns(text: &str) -> Result<Vec<(String, ColumnType)>> {
    let column = |text: &str| {
        let (name, ty) = text.split_once(':').ok_or_else(|| Error::invalid("write it as 'a:int;b:text'"))?;
        Ok((name.trim().to_owned(), parse_type(ty)?))
    };
    text.trim_end_matches(';')
        .split(';')
        .map(column)
        .collect::<Result<_>>()
        .map_err(|error| error.context("csv_schema"))
}

impl FileTable {
    /// Blocks, to list the files and to look at the first ones.
    pub fn open(function: &str, args: &[Expr], places: &Places) -> Result<Self> {
        let (path, mut properties) = unpack_arguments(function, args)?;
        let place = if function.eq_ignore_ascii_case("s3") {
            places.s3(&path, &mut properties)?
        } else {
            places.local(&path)?
        };
        let (mut options, mut stated) = (ReadOptions::new(Origin::Properties), None);
        for (name, value) in &properties {
            match name.as_str() {
                "csv_schema" => stated = Some(stated_columns(value)?),
                // Doris's scripts have to name a backend, and the files that they mean are the ones configured.
                "backend_id" | "shared_storage" => {}
                _ if options.set(name, value)? => {}
                _ => {
                    return Err(Error::unsupported(format_args!(
                        "The property '{}' of {function}()",
                        excerpt(name, 60)
                    )));
                }
            }
        }
        let (files, is_inferred) = (place.files()?, stated.is_none());
        let columns = match stated {
            Some(columns) => columns,
            None => hearth_formats::infer(&files, &options, Wanted::default(), Depth::Sample, &mut || true)?,
        };
        let fields: Vec<_> =
            columns.iter().map(|(name, ty)| Column::new(FieldId::default(), name.clone(), *ty).field()).collect();
        let columns = columns
            .into_iter()
            .map(|(name, ty)| WantedColumn { is_inferred, ..WantedColumn::new(name, Some(ty)) })
            .collect();
        let wanted = Wanted {
            columns,
            is_stated: !is_inferred,
            others: if is_inferred { Others::Refuse } else { Others::Skip },
        };
        Ok(Self {
            files,
            options,
            wanted,
            projection: (0..fields.len()).collect(),
            schema: Schema::new(fields).into(),
            is_inferred,
        })
    }

    fn batch(&self, mut chunk: Chunk) -> Result<RecordBatch> {
        let mut arrays = Vec::new();
        for (&slot, field) in self.projection.iter().zip(self.schema.fields()) {
            let WantedColumn { name, ty, .. } = &self.wanted.columns[slot];
            let ty = ty.unwrap_or(ColumnType::Text);
            let converted = match &chunk.columns[slot] {
                None => Ok(new_null_array(field.data_type(), chunk.rows())),
                // A file may have a NaN, though no table does.
                Some(values) if values.array.data_type() == field.data_type() && field.data_type().is_floating() => {
                    Ok(values.array.clone())
                }
                Some(values) => convert(&values.array, ty),
            };
            match converted {
                Ok(array) => arrays.push(array),
                Err(bad) => chunk.reject([(bad.row, Some(name.as_str()), bad.error)])?,
            }
        }
        if let Some(mut reject) = chunk.rejects.into_iter().min_by_key(|reject| reject.place) {
            if self.is_inferred && reject.column.is_some() {
                reject.error.message +=
                    "; the type was inferred from the first rows, and 'csv_schema' can state another";
            }
            return Err(reject.into());
        }
        let options = RecordBatchOptions::new().with_row_count(Some(chunk.places.len()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?)
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let mut scan = self.clone();
        if let Some(projection) = projection {
            (scan.schema, scan.projection) = (self.schema.project(projection)?.into(), projection.clone());
            scan.wanted
                .columns
                .iter_mut()
                .enumerate()
                .for_each(|(slot, column)| column.is_needed = projection.contains(&slot));
        }
        Ok(Arc::new(StreamingTableExec::try_new(scan.schema.clone(), vec![Arc::new(scan)], None, [], false, limit)?))
    }
}

impl PartitionStream for FileTable {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (chunks, scan) =
            (hearth_formats::read(self.files.clone(), self.options.clone(), self.wanted.clone(), ()), self.clone());
        let batches = chunks.map(move |chunk| scan.batch(chunk?)).map_err(to_datafusion);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
