//! The SQL that computes a value for each event or element of a commit. Stored columns' names hash this SQL.

use crate::column::check::checked::{Checked, MissingKeys, StoredRow};
use crate::column::check::floats::MarkedCopy;
use crate::column::check::known_keys::has_only_known_keys;
use crate::column::check::payload::Payload;
use crate::model::shape::Tagging;
use crate::sql::condition::{FALSE, TRUE, only_if};
use crate::sql::writer::{list, literal, render};
use crate::view::elements::Elements;
use crate::view::event::{Event, is_object};
use crate::view::select::write_filtered;
use crate::view::source::{Origin, RowSource};

/// A place in a commit's JSON: the state, or each item of some nested lists.
pub(super) struct Place {
    /// For each list, outermost first: the parameters that a lambda may take, each with its array. The first parameter
    /// is the item's JSON.
    lists: Vec<Vec<(String, String)>>,
    /// The arguments that lead a JSON function to the item.
    json: String,
    marked: MarkedCopy,
    has_known_keys: String,
    /// Set if the item is an event.
    payload: Option<(&'static Event, String)>,
    missing_keys: MissingKeys,
}

/// A payload that lacks its variant's name is given that name, and a space at its end.
const IS_BARE: &str = "endsWith(p, ' ')";

impl Place {
    /// `json` is the name of the state's JSON.
    pub(super) fn state(json: &str, missing_keys: MissingKeys) -> Self {
        let (json, marked) = (json.to_owned(), MarkedCopy::of(json));
        Self { lists: Vec::new(), json, marked, has_known_keys: FALSE.to_owned(), payload: None, missing_keys }
    }

    /// Each event of one name. A path leads to the event's own JSON, which takes far less SQL than to extract it.
    pub(super) fn events(source: &RowSource, event: &'static Event) -> Self {
        let payloads = render(|out| write_filtered(out, "events.3", "events.1", event, ""));
        let (payloads, path) = match with_variant(event, is_object(source.nodes, source.scope)) {
            Some((payload, key)) => (format!("arrayMap(j -> {payload}, {payloads})"), format!(", {}", literal(key))),
            None => (payloads, String::new()),
        };
        let (json, mut marked) = (format!("p{path}"), MarkedCopy::of("p"));
        marked.json += &path;
        let may_lack_content = matches!(event.tagging, Tagging::Adjacent(..));
        Self {
            lists: vec![vec![("p".to_owned(), payloads)]],
            has_known_keys: has_only_known_keys(source.nodes, source.scope, &json),
            payload: Some((event, only_if(may_lack_content, format!("NOT JSONHas({json}) AND isValidJSON(p)")))),
            json,
            marked,
            missing_keys: source.missing_keys,
        }
    }

    /// Each element of a `rows` field in this place. `source` is the field's source of rows.
    pub(super) fn elements(mut self, source: &RowSource, field: Elements) -> Self {
        let elements = Checked::elements(field.parent.nodes, field.field, self.row()).unchecked();
        let [json, marked] = ["item", "marked"].map(|name| format!("{name}_{}", self.lists.len()));
        let each = |value: String, array: &str| format!("arrayMap(element -> {value}, {array})");
        self.lists.push(vec![
            (json.clone(), each(field.json("element"), &elements)),
            (marked.clone(), each(field.marked_json("element"), &field.marked(&elements, &self.marked))),
        ]);
        let is_in_event = matches!(source.origin, Origin::Event(_));
        let has_known_keys = only_if(is_in_event, has_only_known_keys(source.nodes, source.scope, &json));
        Self { json, marked: MarkedCopy::in_column(&marked), has_known_keys, payload: None, ..self }
    }

    pub(super) fn row(&self) -> StoredRow<'_> {
        let Self { json, marked, has_known_keys, .. } = self;
        let payload = self.payload.as_ref().map(|(Event { variant, tagging, .. }, lacks_content)| Payload {
            variant,
            tagging: *tagging,
            content: json,
            lacks_content,
            is_bare: if matches!(tagging, Tagging::Internal(_) | Tagging::Untagged) { TRUE } else { IS_BARE },
            has_known_keys,
        });
        StoredRow { json, marked, has_known_keys, payload, missing_keys: self.missing_keys }
    }

    /// The type and the SQL of the arrays that have this value for each item.
    pub(super) fn each(&self, ty: &str, value: &str) -> (String, String) {
        let wrap = |(ty, value): (String, String), list: &Vec<_>| (format!("Array({ty})"), map(list, &value));
        self.lists.iter().rev().fold((ty.to_owned(), value.to_owned()), wrap)
    }

    /// The SQL for the bits that this number has for any item.
    pub(super) fn bits_of_any(&self, number: &str) -> String {
        let wrap = |number: String, list: &Vec<_>| format!("arrayReduce('groupBitOr', {})", map(list, &number));
        self.lists.iter().rev().fold(number.to_owned(), wrap)
    }
}

/// The array that has this value for each item of one list.
fn map(parameters: &[(String, String)], value: &str) -> String {
    let used = parameters.iter().enumerate().filter(|(index, (name, _))| *index == 0 || value.contains(name));
    let (names, arrays): (Vec<_>, Vec<_>) = used.map(|(_, (name, array))| (name, array)).unzip();
    format!("arrayMap(({}) -> {value}, {})", list(names), list(arrays))
}

/// The SQL that brings the payload `j` into the form that serde gives the whole enum, and the key that then has the
/// event's own JSON. It is `None` if the payload is always the event's own JSON.
fn with_variant(event: &Event, is_object: bool) -> Option<(String, &'static str)> {
    let quoted = |name: &str| serde_json::Value::from(name).to_string();
    let (branches, key) = match event.tagging {
        Tagging::Internal(_) | Tagging::Untagged => return None,
        Tagging::External => {
            let (name, aliases) = event.variant.split_first()?;
            let has = |name: &str| match is_object {
                true => format!("JSONType(j, {}) = 'Object'", literal(name)),
                false => format!("JSONHas(j, {})", literal(name)),
            };
            // The payload may spell its key with escapes.
            let with_first_key = format!(
                "concat({}, replaceRegexpOne(j, {}, ''))",
                literal(&format!("{{{}", quoted(name))),
                literal(r#"^[^"]*"(?:[^"\\]|\\.)*""#)
            );
            let rename = |alias: &&str| {
                let anywhere = format!("replaceOne(j, {}, {})", literal(&quoted(alias)), literal(&quoted(name)));
                format!(", {}, if(JSONLength(j) = 1, {with_first_key}, {anywhere})", has(alias))
            };
            (format!("{}, j{}", has(name), String::from_iter(aliases.iter().map(rename))), *name)
        }
        Tagging::Adjacent(tag, content) => {
            let names = list(event.variant.iter().map(|name| literal(name)));
            (format!("JSONExtract(j, {}, 'String') IN ({names}), j", literal(tag)), content)
        }
    };
    Some((format!("multiIf({branches}, concat({}, j, '}} '))", literal(&format!("{{{}:", quoted(key)))), key))
}
