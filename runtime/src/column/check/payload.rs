//! The forms of an event's payload that have no fields for a column to read.

use crate::model::shape::Tagging;
use crate::sql::condition::{FALSE, any};
use crate::sql::writer::{list, literal};

/// How an event's payload names its variant, and the SQL for what is known about one payload.
#[derive(Clone, Copy)]
pub(crate) struct Payload<'a> {
    /// The variant's name and its aliases.
    pub(crate) variant: &'static [&'static str],
    pub(crate) tagging: Tagging,
    /// The arguments that lead a JSON function to the event's own JSON.
    pub(crate) content: &'a str,
    /// Whether the payload has a tag and nothing beside it.
    pub(crate) lacks_content: &'a str,
    /// Whether the payload has no variant's name around the event's own JSON.
    pub(crate) is_bare: &'a str,
    pub(crate) has_known_keys: &'a str,
}

impl Payload<'_> {
    /// The conditions that the check of each column repeats. A condition comes before those that it contains.
    pub(crate) fn repeated_conditions(self) -> [String; 3] {
        [self.has_unknown_variant(), self.is_empty(), self.has_known_keys.to_owned()]
    }

    /// Whether the payload has no content, as when its variant holds `None`, or had no fields in an earlier release.
    pub(super) fn is_empty(self) -> String {
        let forms = self.names().flat_map(|name| [literal(&format!("{{{name}:null}}")), literal(&name)]);
        any([self.lacks_content, &format!("JSONExtractRaw({}) IN ('null', {})", self.content, list(forms))])
    }

    /// Whether the payload is only the variant's name, which a `String` column must not take for its text.
    pub(super) fn is_unit_variant(self) -> String {
        let Tagging::External = self.tagging else { return FALSE.to_owned() };
        let names = list(self.names().map(|name| literal(&name)));
        format!("({} AND JSONExtractRaw({}) IN ({names}))", self.is_bare, self.content)
    }

    /// Whether the payload is an enum with a variant of another name, as after a rename without an alias.
    pub(super) fn has_unknown_variant(self) -> String {
        let Self { content: json, is_bare, has_known_keys, .. } = self;
        let is_enum = match self.tagging {
            Tagging::External => format!("JSONLength({json}) = 1 AND JSONType({json}, 1) = 'Object'"),
            Tagging::Adjacent(tag, content) => {
                format!("arraySort(JSONExtractKeys({json})) = arraySort([{}, {}])", literal(tag), literal(content))
            }
            Tagging::Internal(_) | Tagging::Untagged => return FALSE.to_owned(),
        };
        format!("({is_bare} AND {is_enum} AND NOT {has_known_keys})")
    }

    /// Each name, as JSON.
    fn names(self) -> impl Iterator<Item = String> {
        self.variant.iter().flat_map(serde_json::to_string)
    }
}
