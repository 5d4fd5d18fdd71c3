//! Lists a state's views, at compile time.

use std::marker::PhantomData;
use std::mem;

use super::description::View;
use super::event::EventType;
use super::source::{Origin, RowSource};
use super::state::ClickHouseSink;
use crate::column::layout::columns::{Columns, Layout};
use crate::column::node::{ROOT, starts_view};
use crate::model::aggregate::AggregateType;

/// The views of the state `T`, of which there are at most `N`.
pub struct ViewList<T: ?Sized, const N: usize>(PhantomData<T>);

impl<T: ClickHouseSink + ?Sized, const N: usize> ViewList<T, N> {
    const BUILT: &'static Builder<N> = &Self::build();

    /// The flat view, the history views, the timeline, then the event views. Each view is followed by the views of its
    /// `rows` fields.
    pub const ALL: &'static [View] = Self::BUILT.views.split_at(Self::BUILT.len).0;

    const fn build() -> Builder<N> {
        let views = [const { View::derived(T::AGGREGATE_TYPE, RowSource::STATE, &[], false) }; N];
        let mut builder = Builder { aggregate: T::AGGREGATE_TYPE, views, len: 0 };
        let state = <T::Layout as Columns<T>>::LAYOUT;
        builder.add(Origin::State, &state, ROOT, T::STORED);
        if T::__HISTORY_VIEWS {
            builder.add(Origin::History, &state, ROOT, false);
            builder.add(Origin::StateAt, &state, ROOT, false);
        }
        if T::__TIMELINE {
            builder.add(Origin::Timeline, &state, ROOT, false);
        }
        let mut types = T::__EVENT_TYPES;
        while let [ty, rest @ ..] = types {
            builder.add_events(ty);
            types = rest;
        }
        builder
    }
}

struct Builder<const N: usize> {
    aggregate: &'static AggregateType,
    views: [View; N],
    len: usize,
}

impl<const N: usize> Builder<N> {
    /// Adds the views of a type's own events, and then those of its nested types.
    const fn add_events(&mut self, ty: &'static EventType) {
        let (mut events, mut scope, mut nested) = (ty.events, ROOT + 1, ty.nested);
        while let [event, rest @ ..] = events {
            self.add(Origin::Event(event), &ty.layout, scope, false);
            (events, scope) = (rest, ty.layout.tree.nodes[scope].end);
        }
        while let [variant, rest @ ..] = nested {
            self.add_events(variant.ty);
            nested = rest;
        }
    }

    /// Adds the view of a scope, and the views of the `rows` fields inside that scope.
    const fn add(&mut self, origin: Origin, layout: &Layout, outermost: usize, stored: bool) {
        let nodes = layout.tree.nodes;
        let mut scope = outermost;
        while scope < nodes[outermost].end {
            if nodes[scope].scope == scope && starts_view(nodes, scope) {
                let source = RowSource { origin, nodes, scope, ..RowSource::STATE };
                let view = View::derived(self.aggregate, source, layout.columns_of(scope), stored && scope == ROOT);
                // An assignment would drop the old value, which a `const fn` may not do.
                mem::forget(mem::replace(&mut self.views[self.len], view));
                self.len += 1;
            }
            scope += 1;
        }
    }
}
