//! Reads a scalar of an element or an event straight from its text, which is faster than the one parse of an unchecked
//! view. A row whose text leaves any doubt takes the full check.

use super::floats::MarkedCopy;
use crate::column::node::{Content, Node, ROOT, json_column};
use crate::model::shape::{Form, Wrapper};
use crate::model::ty::{ColumnType, Container, Scalar};
use crate::sql::condition::{all, any, only_if};

/// A value, and the condition under which a column has that value.
pub(super) struct QuickRead {
    pub(super) condition: String,
    pub(super) value: String,
}

pub(super) fn quick_read(nodes: &[Node], index: usize, marked: &MarkedCopy) -> Option<QuickRead> {
    let node = &nodes[index];
    let ((ty, Form::Plain), (key, _), Wrapper::None) = (node.column?, node.key?, node.wrapper) else { return None };
    let is_plain_key = !node.is_position && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if node.scope == ROOT || ty.container != Container::None || !is_plain_key || !is_flat(nodes, node.scope) {
        return None;
    }
    let json = json_column(nodes, node.scope);
    let raw = format!("simpleJSONExtractRaw({json}, '{key}')");
    let (is_exact, value) = match ty.scalar {
        Scalar::Bool => (format!("{raw} IN ('true', 'false')"), format!("toBool({raw} = 'true')")),
        Scalar::String => {
            (format!("(startsWith({raw}, '\"') AND endsWith({raw}, '\"'))"), format!("substring({raw}, 2, -1)"))
        }
        scalar if scalar.is_integer() => {
            let value = format!("to{}OrZero({raw})", ColumnType::new(scalar));
            (format!("toString({value}) = {raw}"), value)
        }
        _ => return None,
    };
    let is_null = format!("{raw} = 'null'");
    // Without an inner object and without an escape, the first text that looks like the key is the key. A sum is faster
    // than `AND`, and `raw` comes first so that the server computes it only once.
    let is_marked = only_if(ty.scalar.is_integer(), &marked.exists);
    let is_plain = format!(r"position({json}, '{{', 2) + position({json}, '\\') + {is_marked} = 0");
    let condition = all([any([is_exact, only_if(node.accepts_null, &is_null)]), is_plain]);
    Some(QuickRead {
        condition,
        value: if node.accepts_null { format!("if({is_null}, NULL, {value})") } else { value },
    })
}

/// Whether the scope is a struct that is not known to have an enum's fields or an inner object.
fn is_flat(nodes: &[Node], scope: usize) -> bool {
    nodes[scope..nodes[scope].end].iter().all(|node| match node.content {
        Content::Fields => node.key.is_none(),
        Content::Value => node.container() != Container::Map,
        _ => false,
    })
}
