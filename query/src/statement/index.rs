//! Vector index DDL in Doris's spelling, BUILD INDEX and EXPORT VECTOR INDEX.

use datafusion::sql::sqlparser::tokenizer::Token;
use hearth_types::{
    Code, ColumnType, Error, IndexDef, Metric, Result, TableDef,
    limits::{NLIST_MAX, VECTOR_DIM_MAX},
};

use super::{
    Ddl, Statement, TableName, Warning,
    column::OTHER_UNIQUE,
    parser::{Parser, parse_number},
};
use crate::text::excerpt;

/// An index as written, before its column is looked up.
#[derive(Clone, Debug, Default)]
pub struct IndexSpec {
    pub name: String,
    pub column: String,
    pub metric: Metric,
    pub nlist: Option<u32>,
    pub dim: Option<u32>,
    pub comment: String,
    /// Nothing in its DDL says that it is for vectors.
    pub is_plain: bool,
}

#[derive(Debug)]
pub struct ExportIndex {
    pub table: TableName,
    pub index: Option<String>,
    pub path: String,
    /// `id_column`, and those of an object store.
    pub properties: Vec<(String, String)>,
}

impl IndexSpec {
    /// An ordinary index, which frameworks ask for by habit, is passed over with a warning.
    pub fn add_to(self, table: &mut TableDef, warnings: &mut Vec<Warning>) -> Result<()> {
        let column = &table.columns[table.position_named(&self.column)?];
        let Self { name, metric, nlist, dim, comment, is_plain, .. } = self;
        if table.index_named(&name).is_ok() {
            return Err(Error::coded(Code::INDEX_EXISTS, format_args!("Duplicate index name '{name}'")));
        }
        let refusal = match (column.ty, table.index_on(column.id)) {
            (_, Some(other)) => format!("Column '{}' already has the index '{}'", column.name, other.name),
            (ty @ ColumnType::Vector(Some(declared)), _) if dim.is_some_and(|dim| dim != declared) => {
                format!("The index has dim {}, but column '{}' is {ty}", dim.unwrap_or_default(), column.name)
            }
            (ColumnType::Vector(_), _) => {
                table.indexes.push(IndexDef {
                    id: Default::default(),
                    name,
                    field: column.id,
                    metric,
                    nlist,
                    dim,
                    comment,
                });
                return Ok(());
            }
            _ if is_plain => {
                warnings.push(Warning::new(format!(
                    "Index '{name}' is not made: scans prune by the table's key and by page statistics"
                )));
                return Ok(());
            }
            (ty, _) => format!("Only a vector column can be indexed, and '{}' is {ty}", column.name),
        };
        Err(Error::invalid(refusal))
    }
}

impl Parser<'_> {
    pub(super) fn index_ddl(&mut self) -> Result<Option<Ddl>> {
        if self.at("CREATE UNIQUE") {
            return Err(Error::unsupported(OTHER_UNIQUE));
        }
        let is_vector = self.at("CREATE VECTOR INDEX");
        if self.eat("CREATE INDEX") || self.eat("CREATE VECTOR INDEX") {
            let (if_not_exists, name) = (self.eat("IF NOT EXISTS"), self.new_name()?);
            self.expect("ON")?;
            let (table, index) = (self.table_name()?, self.index_spec(name, is_vector)?);
            return Ok(Some(Ddl::CreateIndex { table, index, if_not_exists }));
        }
        if self.eat("DROP INDEX") || self.eat("DROP VECTOR INDEX") {
            let (if_exists, name) = (self.eat("IF EXISTS"), self.name()?);
            self.expect("ON")?;
            return Ok(Some(Ddl::DropIndex { table: self.table_name()?, name, if_exists }));
        }
        Ok(None)
    }

    /// `[VECTOR] INDEX | KEY [IF NOT EXISTS] [name] ...` in a table's definition, and whether it had IF NOT EXISTS.
    pub(super) fn inline_index(&mut self) -> Result<Option<(IndexSpec, bool)>> {
        let is_vector = self.eat("VECTOR INDEX");
        if !is_vector && !self.eat("INDEX") && !self.eat("KEY") {
            return Ok(None);
        }
        let if_not_exists = self.eat("IF NOT EXISTS");
        let name = if *self.peek() == Token::LParen { String::new() } else { self.new_name()? };
        let spec = self.index_spec(name, is_vector)?;
        let name = if spec.name.is_empty() { spec.column.clone() } else { spec.name };
        Ok(Some((IndexSpec { name, ..spec }, if_not_exists)))
    }

    /// `(column) USING ANN PROPERTIES(...) COMMENT '...'`
    fn index_spec(&mut self, name: String, is_vector: bool) -> Result<IndexSpec> {
        let columns = self.list(|parser| {
            let name = parser.name()?;
            if *parser.peek() == Token::LParen {
                parser.list(Self::value)?;
            }
            let _ = parser.eat("ASC") || parser.eat("DESC");
            Ok(name)
        })?;
        let is_ann = self.eat("USING ANN") || self.eat("USING IVF_FLAT");
        if !self.eat("USING BTREE") && self.eat("USING") {
            return Err(Error::unsupported(format_args!("An index USING {}", self.peek_words(1))));
        }
        let properties = if self.eat("PROPERTIES") { self.property_list()? } else { Vec::new() };
        let is_plain = !is_vector && !is_ann && properties.is_empty();
        let Some(column) = columns.first().filter(|_| is_plain || columns.len() == 1).cloned() else {
            return Err(Error::unsupported("An index on several columns"));
        };
        let mut spec = IndexSpec { name, column, is_plain, ..IndexSpec::default() };
        for (key, value) in properties {
            match key.as_str() {
                "index_type" => self.index_type(&value)?,
                "metric_type" | "metric" => spec.metric = Metric::parse(&value)?,
                "dim" => spec.dim = Some(parse_number(&value, "dim", 1, VECTOR_DIM_MAX)?),
                "nlist" => spec.nlist = Some(parse_number(&value, "nlist", 1, NLIST_MAX)?),
                "quantizer" if value.eq_ignore_ascii_case("flat") => {}
                "quantizer" | "pq_m" | "pq_nbits" | "max_degree" | "ef_construction" => {
                    self.warn(format!(
                        "Index property '{key}' is ignored: the index is IVF_FLAT, with exact distances"
                    ));
                }
                _ => return Err(Error::unsupported(format_args!("The index property '{}'", excerpt(&key, 80)))),
            }
        }
        if self.eat("COMMENT") {
            spec.comment = self.string()?;
        }
        Ok(spec)
    }

    pub(super) fn index_type(&mut self, index_type: &str) -> Result<()> {
        match index_type.to_lowercase().as_str() {
            "ivf" | "ivf_flat" => {}
            other @ ("hnsw" | "ivf_on_disk") => self.warn(format!("Index type '{other}' is served by IVF_FLAT")),
            other => return Err(Error::unsupported(format_args!("The index type '{}'", excerpt(other, 80)))),
        }
        Ok(())
    }

    /// `[name] ON t TO 'path' [PROPERTIES(...)]`
    pub(super) fn export_index(&mut self) -> Result<ExportIndex> {
        let index = if self.at("ON") { None } else { Some(self.name()?) };
        let table = self.expect("ON").and_then(|()| self.table_name())?;
        let path = self.expect("TO").and_then(|()| self.string())?;
        let properties = if self.eat("PROPERTIES") { self.property_list()? } else { Vec::new() };
        Ok(ExportIndex { table, index, path, properties })
    }

    pub(super) fn build_index(&mut self) -> Result<Statement> {
        let wait = self.eat("VECTOR");
        self.expect("INDEX")?;
        let index = if self.at("ON") { None } else { Some(self.name()?) };
        self.expect("ON")?;
        let table = self.table_name()?;
        Ok(Statement::BuildIndex { table, index, partitions: self.partition_names()?, wait })
    }
}
