//! A filter whose `column = literal` parts take other literals for each run.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::{
    common::ScalarValue,
    logical_expr::Operator,
    physical_expr::{
        expressions::{BinaryExpr, Column, Literal},
        utils::{collect_columns, conjunction, split_conjunction},
    },
    physical_plan::PhysicalExpr,
    sql::sqlparser::ast,
};
use hearth_rpc::Filter;
use hearth_types::{ColumnType, TableDef};

use crate::{plan::lookup::equalities, text::KeyLiteral};

type Predicate = Arc<dyn PhysicalExpr>;

pub(super) struct Equalities {
    /// In the order of the literals, by their positions in the filter's schema.
    compared: Vec<Column>,
    /// Its predicate is replaced.
    filter: Arc<Filter>,
    others: Vec<Predicate>,
}

/// Those whose literals mean in SQL just what they say.
fn is_plain(ty: ColumnType) -> bool {
    ty.is_integer() && ty.arrow().is_integer() || matches!(ty, ColumnType::Varchar(_) | ColumnType::Text)
}

fn conjuncts(condition: &ast::Expr) -> Vec<&ast::Expr> {
    let (mut found, mut open) = (Vec::new(), vec![condition]);
    while let Some(condition) = open.pop() {
        match condition {
            ast::Expr::Nested(inner) => open.push(inner),
            ast::Expr::BinaryOp { left, op: ast::BinaryOperator::And, right } => open.extend([&**right, left]),
            other => found.push(other),
        }
    }
    found
}

impl Equalities {
    /// Of these columns, and nothing else.
    pub fn of_columns(table: &TableDef, columns: Vec<usize>) -> Option<Self> {
        let schema = table.schema_of(&columns);
        let compared = schema.fields().iter().enumerate().map(|(at, field)| Column::new(field.name(), at)).collect();
        let suits = columns.iter().all(|&column| is_plain(table.column_at(column).ty));
        let filter = Arc::new(Filter { predicate: conjunction([]), schema, columns });
        suits.then_some(Self { compared, filter, others: Vec::new() })
    }

    /// `filter` is what the planner made of `condition`. `None` if a literal could have shaped the rest of it.
    pub fn of_condition(table: &TableDef, condition: &ast::Expr, filter: &Arc<Filter>) -> Option<Self> {
        let (mut columns, mut rest) = (Vec::new(), String::new());
        for conjunct in conjuncts(condition) {
            if equalities(conjunct, table, &mut columns).is_none() {
                rest += &conjunct.to_string().to_lowercase();
            }
        }
        let mut others: Vec<Predicate> = split_conjunction(&filter.predicate).into_iter().cloned().collect();
        let take = |&column: &usize| {
            let def = table.column_at(column);
            let mut words = rest.split(|it: char| !it.is_alphanumeric() && it != '_');
            let is_alone = def.name.chars().all(|it| it.is_alphanumeric() || it == '_')
                && words.all(|word| word != def.name.to_lowercase())
                && columns.iter().filter(|&&other| other == column).count() == 1;
            let at = filter.columns.iter().position(|&it| it == column).filter(|_| is_alone && is_plain(def.ty))?;
            let uses_it = |part: &mut Predicate| collect_columns(part).iter().any(|it| it.index() == at);
            let [part] = others.extract_if(.., uses_it).collect::<Vec<_>>().try_into().ok()?;
            let part: &BinaryExpr = Predicate::as_ref(&part).downcast_ref()?;
            let is_equality = *part.op() == Operator::Eq && part.right().is::<Literal>();
            part.left().downcast_ref::<Column>().filter(|_| is_equality).cloned()
        };
        let compared = columns.iter().map(take).collect::<Option<_>>()?;
        Some(Self { compared, filter: filter.clone(), others })
    }

    pub fn count(&self) -> usize {
        self.compared.len()
    }

    /// `None` when a literal is not plainly of its column's type.
    pub fn bind(&self, literals: &[KeyLiteral]) -> Option<Arc<Filter>> {
        let Filter { schema, columns, .. } = self.filter.as_ref();
        let equality = |(column, literal): (&Column, &KeyLiteral)| {
            let value = match (literal, schema.field(column.index()).data_type()) {
                (KeyLiteral::Integer(number), ty) if ty.is_integer() => ScalarValue::from(*number).cast_to(ty).ok()?,
                (KeyLiteral::Text(text), DataType::Utf8) => ScalarValue::from(*text),
                _ => return None,
            };
            Some(Arc::new(BinaryExpr::new(Arc::new(column.clone()), Operator::Eq, Arc::new(Literal::new(value)))) as _)
        };
        let literals = Some(literals).filter(|literals| literals.len() == self.count())?;
        let bound = self.compared.iter().zip(literals).map(equality).collect::<Option<Vec<Predicate>>>()?;
        let predicate = conjunction(bound.into_iter().chain(self.others.iter().cloned()));
        Some(Arc::new(Filter { predicate, schema: schema.clone(), columns: columns.clone() }))
    }
}
