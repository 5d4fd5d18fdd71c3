//! A column that reads one member of a JSON object, and so can share one parse with the object's other columns.

use super::expression;
use super::flat_column::FlatColumn;
use super::node::{Source, plain_path};
use super::path::Path;
use crate::model::ty::{ColumnType, Scalar};
use crate::sql::writer::render;

#[derive(Clone)]
pub(crate) struct JsonMember {
    /// The arguments that lead a JSON function to the object.
    pub(crate) object: String,
    /// The member's key and type, as an element of a `Tuple` type.
    pub(crate) element: String,
    pub(crate) key: &'static str,
    expression: String,
    /// The part of the expression that parses the JSON.
    call: String,
}

impl JsonMember {
    /// `json` is the SQL for the JSON text. Gives `None` for a column that reads its JSON in any other way.
    pub(crate) fn of(column: &FlatColumn, json: &str) -> Option<Self> {
        let Source::Derived { nodes, first } = column.source else { return None };
        let (node, ty) = (&nodes[first], ColumnType { low_cardinality: false, ..column.ty });
        let key =
            node.key.map(|(key, _)| key).filter(|key| is_element_name(key) && plain_path(nodes, first).is_some())?;
        let expression = render(|out| expression::write(out, ty, &column.source, json));
        let path = Path::to_node(json, nodes, first);
        // Times and decimals are converted from text or from an integer.
        let types = [ty, ColumnType::new(Scalar::String), ColumnType { scalar: Scalar::Int64, ..ty }];
        let is_only_call = |ty: &String| !expression.replace(&path.extracted(ty), "").contains("JSON");
        let extracted = types.iter().map(ColumnType::to_string).find(is_only_call)?;
        Some(Self {
            object: Path::to_node(json, nodes, node.parent).arguments(),
            element: format!("`{key}` {extracted}"),
            key,
            call: path.extracted(&extracted),
            expression,
        })
    }

    /// The column's expression, with this SQL for the parsed member.
    pub(crate) fn read_from(&self, member: &str) -> String {
        self.expression.replace(&self.call, member)
    }
}

fn is_element_name(key: &str) -> bool {
    key.starts_with(|first: char| first.is_ascii_alphabetic())
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !key.eq_ignore_ascii_case("null")
}
