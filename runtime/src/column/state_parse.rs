//! One parse of a state, from which the state table computes its stored columns.
//!
//! Each column takes its member out of the same call of `JSONExtract`, which the server makes once. The call's type
//! lists every member, and would make the table's definition grow with the square of its columns. So the type is written
//! once, as the only value of an `Enum8` column. An `ALIAS` column would be plainer, but on 24.8 and 25.8 it makes
//! `DELETE FROM` and `MATERIALIZE COLUMN` fail.

use super::flat_column::FlatColumn;
use super::node::{Source, plain_path};
use super::path::{Keys, Path};
use super::scalar::{JsonValue, is_plain};
use super::stored::parse_column;
use super::table_column::TableColumn;
use crate::model::shape::{Form, Wrapper};
use crate::model::ty::{ColumnType, Container};
use crate::sql::writer::list;

pub(crate) struct StateParse {
    /// The column that has the parse's type.
    pub(crate) column: TableColumn,
    /// What each flat column reads of the parse, if it can read from there.
    pub(crate) members: Vec<Option<Parsed>>,
}

/// The SQL that reads one flat column from the parse.
pub(crate) struct Parsed {
    /// The member as it was parsed. For a decimal, that is its text.
    pub(crate) member: String,
    pub(crate) value: String,
}

/// The members of a JSON object, by their keys.
#[derive(Default)]
struct Object(Vec<(&'static str, Member)>);

enum Member {
    Value(ColumnType),
    Object(Object),
}

impl StateParse {
    /// It is `None` unless several columns can share a parse.
    pub(crate) fn of(columns: &[FlatColumn]) -> Option<Self> {
        let mut state = Object::default();
        let add = |column| member_of(column).and_then(|(keys, ty, form)| Some((state.add(&keys, ty)?, form)));
        let places = Vec::from_iter(columns.iter().map(add));
        places.iter().flatten().nth(1)?;
        let column = parse_column(format!("Enum8('{}' = 0)", state.tuple()));
        let parse = format!("JSONExtract(state, toString(defaultValueOfArgumentType({})))", column.name);
        let parsed = |(place, column): (Option<(Vec<usize>, Form)>, &FlatColumn)| {
            let (indices, form) = place?;
            let member = indices.iter().fold(parse.clone(), |tuple, index| format!("tupleElement({tuple}, {index})"));
            let path = Path { json: &member, keys: Keys::Parsed, wrapper: Wrapper::None };
            let ty = ColumnType { low_cardinality: false, ..column.ty };
            let value = if ty.container == Container::None { JsonValue { path, ty }.sql(form) } else { member.clone() };
            Some(Parsed { member, value })
        };
        Some(Self { members: places.into_iter().zip(columns).map(parsed).collect(), column })
    }
}

/// The keys that lead to a column's value, the type that it is parsed as, and its form. It is `None` for a value that
/// has several places or several forms.
fn member_of(column: &FlatColumn) -> Option<(Vec<&'static str>, ColumnType, Form)> {
    let Source::Derived { nodes, first } = column.source else { return None };
    let (ty, (_, form)) = (ColumnType { low_cardinality: false, ..column.ty }, nodes[first].column?);
    let only_key = |key: Option<(&'static str, &[&str])>| key.filter(|(_, aliases)| aliases.is_empty()).map(|it| it.0);
    let mut keys = plain_path(nodes, first)?.iter().map(|node| only_key(node.key)).collect::<Option<Vec<_>>>()?;
    if let Form::Tag(tag, _) = form {
        keys.push(tag);
    }
    let parsed_as = match ty.container {
        Container::None => JsonValue::parsed_as(ty, form)?,
        _ => Some(ty).filter(|ty| is_plain(ty.scalar, form))?,
    };
    keys.iter().all(|key| is_element_name(key)).then_some((keys, parsed_as, form))
}

/// Whether every server takes this key for the name of a tuple's element.
fn is_element_name(key: &str) -> bool {
    key.starts_with(|first: char| first.is_ascii_alphabetic())
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !key.eq_ignore_ascii_case("null")
}

impl Object {
    /// Returns the member's index in each tuple on its way, or `None` if another column has taken its key.
    fn add(&mut self, keys: &[&'static str], ty: ColumnType) -> Option<Vec<usize>> {
        let (key, inner_keys) = keys.split_first()?;
        let known = self.0.iter().position(|(known, _)| known == key);
        if known.is_none() {
            let member = if inner_keys.is_empty() { Member::Value(ty) } else { Member::Object(Self::default()) };
            self.0.push((key, member));
        }
        let at = known.unwrap_or(self.0.len() - 1);
        let inner = match &mut self.0[at].1 {
            Member::Object(object) => object.add(inner_keys, ty)?,
            Member::Value(_) => known.is_none().then(Vec::new)?,
        };
        Some([vec![at + 1], inner].concat())
    }

    /// The text needs no escapes in a literal, so the server shows the column's type as it was written.
    fn tuple(&self) -> String {
        let element = |(key, member): &(&str, Member)| match member {
            Member::Value(ty) => format!(r#""{key}" {ty}"#),
            Member::Object(object) => format!(r#""{key}" {}"#, object.tuple()),
        };
        format!("Tuple({})", list(self.0.iter().map(element)))
    }
}
