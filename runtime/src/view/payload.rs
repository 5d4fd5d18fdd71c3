//! The SQL that takes an event's own JSON out of its payload. This text is a stored format: fingerprints hash it.

use super::event::Event;
use crate::column::expression;
use crate::model::shape::Tagging;
use crate::sql::writer::SqlWriter;

/// Writes the SQL for the event's own JSON: the variant's content if the payload is a whole enum, and otherwise the
/// payload. A payload in exactly the form that serde writes is cut with `substring`, which spares the server a parse.
pub(super) const fn write_event_content(out: &mut SqlWriter<'_>, event: &Event, is_object: bool, json: &str) {
    let name = event.variant[0];
    let brace = if is_object { "{" } else { "" };
    match event.tagging {
        Tagging::Internal(_) | Tagging::Untagged => return out.text(json),
        Tagging::External => {
            write_cut_after(out, json, &["{\"", name, "\":"], brace);
            out.text("multiIf(");
            let mut names = event.variant;
            while let [name, rest @ ..] = names {
                out.texts(&[if is_object { "JSONType(" } else { "JSONHas(" }, json, ", "]);
                out.literal(name);
                out.text(if is_object { ") = 'Object', " } else { "), " });
                write_member(out, json, name);
                names = rest;
            }
        }
        Tagging::Adjacent(tag, content) => {
            write_cut_after(out, json, &["{\"", tag, "\":\"", name, "\",\"", content, "\":"], brace);
            out.texts(&["multiIf(JSONExtract(", json, ", "]);
            out.literal(tag);
            out.text(", 'String') IN (");
            out.literals(event.variant);
            out.text("), ");
            write_member(out, json, content);
        }
    }
    out.texts(&[json, "))"]);
}

/// Opens an `if`, which is faster than `multiIf`. If the payload starts with `prefix` and `brace`, the `if` gives the
/// text between the prefix and the payload's closing brace. The caller writes the other branch.
const fn write_cut_after(out: &mut SqlWriter<'_>, json: &str, mut prefix: &[&str], brace: &str) {
    out.texts(&["if(startsWith(", json, ", '"]);
    let mut len = 0;
    while let [part, rest @ ..] = prefix {
        out.escaped(part);
        len += part.len();
        prefix = rest;
    }
    out.texts(&[brace, "'), substring(", json, ", "]);
    out.number(len as u64 + 1);
    out.text(", -1), ");
}

/// Writes the result of one branch of `multiIf`: the payload's member `key`, as JSON text.
const fn write_member(out: &mut SqlWriter<'_>, json: &str, key: &str) {
    out.text("arrayMap(r -> ");
    expression::write_repaired(out, "r");
    out.texts(&[", [JSONExtractRaw(", json, ", "]);
    out.literal(key);
    out.text(")])[1], ");
}
