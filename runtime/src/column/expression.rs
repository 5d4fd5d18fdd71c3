//! The SQL that reads one column out of the JSON.
//!
//! This text is a stored format: fingerprints and the names of stored columns hash it. No expression
//! may throw, whatever the JSON contains: in a stored column, that would fail older writers' inserts.

use super::node::{Node, ROOT, Source};
use super::path::{Keys, Path};
use super::scalar::{JsonValue, is_plain};
use crate::model::shape::{Form, Wrapper};
use crate::model::ty::{ColumnType, Container, Scalar};
use crate::sql::writer::SqlWriter;

/// Writes a column's expression over the JSON text `json`.
pub(crate) const fn write(out: &mut SqlWriter<'_>, ty: ColumnType, source: &Source, json: &str) {
    // The const evaluator pays for each call. So the commonest column, a plain field of its scope, takes a short way.
    if let Source::Derived { nodes, first } = *source
        && let Node { key: Some((key, [])), column: Some((_, form)), parent, scope, .. } = nodes[first]
        && let Node { is_position: false, wrapper: Wrapper::None, next: ROOT, .. } = nodes[first]
        && parent == scope
        && !ty.low_cardinality
        && is_plain(ty.scalar, form)
    {
        out.bytes(b"JSONExtract(");
        out.text(json);
        out.bytes(b", '");
        out.escaped(key);
        out.bytes(b"', '");
        ty.write(out, "");
        return out.bytes(b"')");
    }
    let is_scalar = matches!(ty.container, Container::None);
    if ty.low_cardinality {
        out.text(if is_scalar { "toLowCardinality(" } else { "CAST(" });
    }
    let read = if is_scalar { Read::Scalar(ty) } else { Read::Collection(ColumnType { low_cardinality: false, ..ty }) };
    match source {
        Source::Derived { nodes, first } => read.write_any_variant(out, nodes, *first, json),
        Source::Keys(keys) => {
            read.write(out, Path { json, keys: Keys::Given(keys.as_slice()), wrapper: Wrapper::None }, Form::Plain);
        }
    }
    if ty.low_cardinality {
        if is_scalar { out.text(")") } else { end_with_type(out, ty) }
    }
}

/// Writes the SQL for the array of a `rows` field's elements, each as JSON text. For a map, each element is a tuple of
/// its key and its text. Pass each text through [`write_repaired`] before parsing it.
pub(crate) const fn write_elements(
    out: &mut SqlWriter<'_>,
    nodes: &[Node],
    field: usize,
    container: Container,
    json: &str,
) {
    Read::Elements(container).write_any_variant(out, nodes, field, json);
}

/// Writes SQL that makes the JSON text `raw` parsable again, after the server has extracted it from a document.
///
/// The server does not copy extracted JSON but prints it anew, and prints the float 1e20 as an integer. Servers before
/// 26 then refuse the whole text, because that integer has more than 64 bits. On those servers, this SQL appends `.0`
/// to such integers.
pub(crate) const fn write_repaired(out: &mut SqlWriter<'_>, raw: &str) {
    out.texts(&["if(isValidJSON('[100000000000000000000]'), ", raw, ", if(isValidJSON(", raw, "), ", raw, ", "]);
    out.text(
        "arrayStringConcat(arrayMap(t -> if(match(t, '^-{0,1}[0-9]+$') AND NOT isValidJSON(t), concat(t, '.0'), t), ",
    );
    out.texts(&["extractAll(", raw, ", "]);
    out.literal(r#""(?:[^"\\]|\\.)*"|[-+.0-9e]+|."#);
    out.text(")))))");
}

/// What to read at a node.
#[derive(Clone, Copy)]
enum Read {
    Scalar(ColumnType),
    Collection(ColumnType),
    Elements(Container),
}

impl Read {
    /// Reads a column that several variants may share: takes the value of the first of their nodes that has a value.
    const fn write_any_variant(self, out: &mut SqlWriter<'_>, nodes: &[Node], first: usize, json: &str) {
        if nodes[first].next == ROOT {
            return self.write_if_tags_match(out, nodes, first, json);
        }
        let is_scalar = matches!(self, Self::Scalar(_));
        out.text(if is_scalar { "coalesce(" } else { "arrayFirst(c -> notEmpty(c), [" });
        self.write_if_tags_match(out, nodes, first, json);
        let mut index = nodes[first].next;
        while index != ROOT {
            out.text(", ");
            self.write_if_tags_match(out, nodes, index, json);
            index = nodes[index].next;
        }
        out.text(if is_scalar { ")" } else { "])" });
    }

    /// Reads a node's value if the tag of each enclosing enum names the node's variant, and otherwise gives NULL or an
    /// empty collection.
    const fn write_if_tags_match(self, out: &mut SqlWriter<'_>, nodes: &[Node], index: usize, json: &str) {
        let node = &nodes[index];
        let mut open_ifs = 0;
        let mut outer = node.parent;
        while outer > node.scope {
            let variant = &nodes[outer];
            if let Some((tag, (name, aliases))) = variant.tag {
                out.text("if(has([");
                out.literal(name);
                out.text(if aliases.is_empty() { "" } else { ", " });
                out.literals(aliases);
                out.text("], ");
                let path = Path::to_node(json, nodes, variant.parent);
                JsonValue { path, ty: ColumnType::new(Scalar::String) }.extract(out, Some(tag));
                out.text("), ");
                open_ifs += 1;
            }
            outer = variant.parent;
        }
        let form = if let Some((_, form)) = node.column { form } else { Form::Plain };
        self.write(out, Path { json, keys: Keys::ToNode(nodes, index), wrapper: node.wrapper }, form);
        while open_ifs > 0 {
            match self {
                Self::Scalar(_) => out.text(", NULL)"),
                Self::Collection(ty) if ty.is_map() => {
                    out.text(", CAST([]");
                    end_with_type(out, ty);
                    out.text(")");
                }
                _ => out.text(", [])"),
            }
            open_ifs -= 1;
        }
    }

    const fn write(self, out: &mut SqlWriter<'_>, path: Path<'_>, form: Form) {
        match self {
            Self::Scalar(ty) => JsonValue { path, ty }.write(out, form),
            Self::Collection(ty) if is_plain(ty.scalar, form) && matches!(path.wrapper, Wrapper::None) => {
                out.text("JSONExtract(");
                path.write(out);
                end_with_type(out, ty);
            }
            Self::Collection(ty) => write_each_element(out, path, ty, form),
            Self::Elements(container) => write_elements_at(out, path, container),
        }
    }
}

/// Writes the SQL for the elements of the collection at this path, as [`write_elements`] gives them.
pub(super) const fn write_elements_at(out: &mut SqlWriter<'_>, path: Path<'_>, container: Container) {
    out.text(if let Container::Map = container { "JSONExtractKeysAndValuesRaw(" } else { "JSONExtractArrayRaw(" });
    // A wrapper stands around each element, and not around the collection.
    Path { wrapper: Wrapper::None, ..path }.write(out);
    out.text(")");
}

/// Writes an `Array` or a `Map` in which each element is read as a field of the element's type would be.
const fn write_each_element(out: &mut SqlWriter<'_>, path: Path<'_>, ty: ColumnType, form: Form) {
    let (json, raw) = if ty.is_map() { ("e.2", "r.2") } else { ("e", "r") };
    out.text(if ty.is_map() { "CAST(arrayMap(e -> (e.1, " } else { "arrayMap(e -> " });
    JsonValue { path: Path { json, keys: Keys::Given(&[]), wrapper: path.wrapper }, ty: ty.element() }.write(out, form);
    out.text(if ty.is_map() { "), arrayMap(r -> (r.1, " } else { ", arrayMap(r -> " });
    write_repaired(out, raw);
    out.text(if ty.is_map() { "), " } else { ", " });
    write_elements_at(out, path, ty.container);
    out.text("))");
    if ty.is_map() {
        end_with_type(out, ty);
    }
}

/// Ends a call whose last argument is a type's name.
const fn end_with_type(out: &mut SqlWriter<'_>, ty: ColumnType) {
    out.text(", '");
    ty.write(out, r"\x27");
    out.text("')");
}
