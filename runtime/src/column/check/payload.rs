//! The forms of an event's payload that have no fields for a column to read.
//!
//! The event's subquery has the columns `payload`, `has_known_keys` and `is_bare`. A payload is bare if the view found
//! no variant's name around it.

use crate::model::shape::Tagging;
use crate::sql::condition::FALSE;
use crate::sql::writer::{list, literal};

/// How an event's payload names its variant.
#[derive(Clone, Copy)]
pub(crate) struct Payload {
    /// The variant's name and its aliases.
    pub(crate) variant: &'static [&'static str],
    pub(crate) tagging: Tagging,
}

impl Payload {
    /// Whether the payload has no content, as when its variant holds `None`, or had no fields in an earlier release.
    pub(super) fn is_empty(self) -> String {
        let forms = self.names().flat_map(|name| [literal(&format!("{{{name}:null}}")), literal(&name)]);
        format!("(s.payload = '' OR JSONExtractRaw(s.payload) IN ('null', {}))", list(forms))
    }

    /// Whether the payload is only the variant's name, which a `String` column must not take for its text.
    pub(super) fn is_unit_variant(self) -> String {
        let Tagging::External = self.tagging else { return FALSE.to_owned() };
        format!("(s.payload IN ({}) AND s.is_bare)", list(self.names().map(|name| literal(&name))))
    }

    /// Whether the payload is an enum with a variant of another name, as after a rename without an alias.
    pub(super) fn has_unknown_variant(self) -> String {
        let is_enum = match self.tagging {
            Tagging::External => "JSONLength(s.payload) = 1 AND JSONType(s.payload, 1) = 'Object'".to_owned(),
            Tagging::Adjacent(tag, content) => {
                format!("arraySort(JSONExtractKeys(s.payload)) = arraySort([{}, {}])", literal(tag), literal(content))
            }
            Tagging::Internal(_) | Tagging::Untagged => return FALSE.to_owned(),
        };
        format!("(s.is_bare AND {is_enum} AND NOT s.has_known_keys)")
    }

    /// Each name, as JSON.
    fn names(self) -> impl Iterator<Item = String> {
        self.variant.iter().flat_map(serde_json::to_string)
    }
}
