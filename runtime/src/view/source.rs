//! Where a view's rows come from, and the name and system columns that follow from that.

use super::event::Event;
use crate::column::commit_column::CommitColumn;
use crate::column::flat_column::STATE_SYSTEM_COLUMNS;
use crate::column::node::{Node, ROOT, rows_field};
use crate::model::aggregate::{STATE, STATE_EVENTS, STATE_FLAT};
use crate::model::ty::Container;
use crate::sql::writer::SqlWriter;

/// What a view has one row for. The view of a `rows` field has the origin of its outermost parent view.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// Each aggregate.
    State,
    /// Each commit.
    History,
    /// Each aggregate, at the time in the view's parameter.
    StateAt,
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
    pub(super) const STATE: Self = Self { origin: Origin::State, nodes: &[], scope: ROOT };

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
        if let Origin::Event(_) = self.origin { EVENT_COLUMNS } else { STATE_COLUMNS }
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
