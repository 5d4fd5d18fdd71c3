//! Where a view's rows come from, and the name and system columns that follow from that.

use std::iter::successors;

use super::event::Event;
use crate::column::check::checked::MissingKeys;
use crate::column::commit_column::CommitColumn;
use crate::column::flat_column::STATE_SYSTEM_COLUMNS;
use crate::column::node::{Node, ROOT, rows_field};
use crate::model::aggregate::{STATE, STATE_EVENTS, STATE_FLAT};
use crate::model::ty::Container;
use crate::sql::writer::{SqlWriter, render};

/// The suffix of the timeline's name.
pub(crate) const TIMELINE: &str = "_timeline";

/// What a view has one row for. The view of a `rows` field has the origin of its outermost parent view.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// Each aggregate.
    State,
    /// Each commit.
    History,
    /// Each aggregate, at the time in the view's parameter.
    StateAt,
    /// Each version that was the state for some time.
    Timeline,
    /// Each event of one name.
    Event(&'static Event),
}

/// Where a view's rows come from.
#[derive(Clone, Copy)]
pub(crate) struct RowSource {
    pub(crate) origin: Origin,
    /// The nodes of the state or the event type. May be empty for the flat view, which needs no nodes.
    pub(crate) nodes: &'static [Node],
    /// The scope whose columns the view shows.
    pub(crate) scope: usize,
    /// Only a schema's own copy of a view knows that a fold fills the table.
    pub(crate) missing_keys: MissingKeys,
}

/// A column that a view has before the columns of the user's fields.
#[derive(Clone, Copy)]
pub(super) struct SystemColumn {
    pub(super) name: &'static str,
    pub(super) ty: &'static str,
}

const fn of(column: CommitColumn) -> SystemColumn {
    SystemColumn { name: column.name(), ty: column.ty() }
}

const STATE_COLUMNS: &[SystemColumn] = {
    let [a, b, c, d, e, f] = STATE_SYSTEM_COLUMNS;
    &[of(a), of(b), of(c), of(d), of(e), of(f)]
};

const TIMELINE_COLUMNS: &[SystemColumn] = {
    let [a, b, c, d, e, f] = STATE_SYSTEM_COLUMNS;
    let ty = CommitColumn::CommitTime.ty();
    let [from, to] = [SystemColumn { name: "valid_from", ty }, SystemColumn { name: "valid_to", ty }];
    &[of(a), of(b), of(c), of(d), of(e), of(f), from, to, of(CommitColumn::CommandType), of(CommitColumn::Headers)]
};

const EVENT_COLUMNS: &[SystemColumn] = &[
    of(CommitColumn::CommitId),
    of(CommitColumn::TenantId),
    of(CommitColumn::AggregateId),
    of(CommitColumn::Version),
    of(CommitColumn::CommitTime),
    SystemColumn { name: "sequence", ty: "UInt32" },
    SystemColumn { name: "event_revision", ty: "LowCardinality(String)" },
    of(CommitColumn::CommandType),
    of(CommitColumn::CommandId),
    of(CommitColumn::RequestId),
    of(CommitColumn::CorrelationId),
    of(CommitColumn::CausationId),
];

impl RowSource {
    pub(super) const STATE: Self =
        Self { origin: Origin::State, nodes: &[], scope: ROOT, missing_keys: MissingKeys::AsInSerde };

    /// The suffix of the table that the view reads.
    pub(super) const fn table(&self) -> &'static str {
        if let Origin::State = self.origin { STATE } else { STATE_EVENTS }
    }

    /// For the view of a `rows` field: the source of the rows that have the field, the field's node, and its kind of
    /// collection.
    pub(crate) const fn parent(&self) -> Option<(Self, usize, Container)> {
        if self.scope == ROOT {
            return None;
        }
        match rows_field(self.nodes, self.scope) {
            Some((field, container)) => Some((Self { scope: self.nodes[field].scope, ..*self }, field, container)),
            None => None,
        }
    }

    /// The system columns that come from the table. Each level of `rows` adds its [`position_column`].
    pub(super) const fn table_columns(&self) -> &'static [SystemColumn] {
        match self.origin {
            Origin::Event(_) => EVENT_COLUMNS,
            Origin::Timeline => TIMELINE_COLUMNS,
            Origin::State | Origin::History | Origin::StateAt => STATE_COLUMNS,
        }
    }

    /// Each list that leads from a commit to a row, outermost first: the events of one name, and each `rows` field.
    pub(crate) fn levels(&self) -> Vec<Self> {
        let mut levels = Vec::from_iter(successors(Some(*self), |level| Some(level.parent()?.0)));
        levels.retain(|level| level.scope != ROOT);
        levels.reverse();
        levels
    }

    /// The name and the type of the column for each `rows` field's position, outermost first.
    pub(crate) fn position_columns(&self) -> Vec<(String, &'static str)> {
        let column = |level: &Self| {
            let name = render(|out| level.write_position_name(out, level.scope == self.scope));
            Some((name, position_column(level.parent()?.2).ty))
        };
        self.levels().iter().filter_map(column).collect()
    }

    /// Writes what follows the aggregate's prefix in the view's name.
    pub(super) const fn write_suffix(&self, out: &mut SqlWriter<'_>) {
        match (self.parent(), self.origin) {
            (Some((parent, field, _)), _) => {
                parent.write_suffix(out);
                out.text("__");
                write_field_name(out, self.nodes, field);
            }
            (None, Origin::State) => out.text(STATE_FLAT),
            (None, Origin::History) => out.text("_history_flat"),
            (None, Origin::StateAt) => out.text("_state_at"),
            (None, Origin::Timeline) => out.text(TIMELINE),
            (None, Origin::Event(_)) => out.texts(&["_event_", self.nodes[self.scope].name]),
        }
    }

    /// Writes the name of the column that has an element's position or key. It is `item_index` or `item_key` in the
    /// field's own view, and `<field>_index` or `<field>_key` in the views of `rows` fields nested inside the field.
    pub(super) const fn write_position_name(&self, out: &mut SqlWriter<'_>, is_innermost: bool) {
        if let Some((_, field, container)) = self.parent() {
            if is_innermost {
                out.text("item")
            } else {
                write_field_name(out, self.nodes, field)
            }
            out.text(position_column(container).name);
        }
    }
}

/// The suffix of a position column's name, and the column's type.
pub(super) const fn position_column(container: Container) -> SystemColumn {
    match container {
        Container::Map => SystemColumn { name: "_key", ty: "String" },
        _ => SystemColumn { name: "_index", ty: "UInt32" },
    }
}

const fn write_field_name(out: &mut SqlWriter<'_>, nodes: &[Node], index: usize) {
    let node = &nodes[index];
    if node.prefix != ROOT {
        write_field_name(out, nodes, node.prefix);
        out.text("_");
    }
    out.name_part(node.name, false);
}
