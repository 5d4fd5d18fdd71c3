//! The elements of a `rows` field, as a statement and a stored column take them out of the JSON.

use super::source::RowSource;
use crate::column::check::floats::MarkedCopy;
use crate::column::expression::{write_elements, write_repaired};
use crate::model::ty::Container;
use crate::sql::writer::render;

/// A `rows` field. For a map, an element is a tuple of its key and its text.
#[derive(Clone, Copy)]
pub(super) struct Elements {
    /// The rows that have the field.
    pub(super) parent: RowSource,
    pub(super) field: usize,
    pub(super) container: Container,
}

impl Elements {
    pub(super) fn of(level: &RowSource) -> Option<Self> {
        level.parent().map(|(parent, field, container)| Self { parent, field, container })
    }

    /// The JSON text of an element.
    pub(super) fn json(self, element: &str) -> String {
        render(|out| write_repaired(out, &self.text(element)))
    }

    /// The JSON text of an element of [`marked`](Self::marked), which is empty for a row without a marked copy.
    pub(super) fn marked_json(self, element: &str) -> String {
        format!("if({} = '', '', {})", self.text(element), self.json(element))
    }

    /// The elements of the parent's marked copy: one for each of `elements`.
    pub(super) fn marked(self, elements: &str, parent: &MarkedCopy) -> String {
        let marked = render(|out| write_elements(out, self.parent.nodes, self.field, self.container, &parent.json));
        format!("arrayResize(if({}, {marked}, []), length({elements}))", parent.exists)
    }

    fn text(self, element: &str) -> String {
        if self.container == Container::Map { format!("{element}.2") } else { element.to_owned() }
    }
}
