//! How a materialized view or the flat view can differ from the expected one.

use super::catch_up::{self, Scope};
use super::clauses::Clauses;
use super::difference::{DifferenceKind as Kind, Harm};
use super::survey::{Mend, Phase, Risk, Surveyor};
use super::tokens::same_sql;
use crate::column::stored::is_stored_name;
use crate::schema::ddl;
use crate::schema::objects::Feed;
use crate::view::lineage::{FlatLineage, ViewAction};

impl Surveyor<'_> {
    pub(super) fn feed(&mut self, feed: &Feed) {
        let (schema, objects) = (self.schema, &self.server.objects);
        let (drop, create) = (ddl::drop_view(schema, &feed.name), ddl::create_feed(schema, feed));
        let has_fed = match objects.get(&feed.name) {
            None => {
                let create = Mend::new(Phase::Feeds, Risk::Automatic, [create.clone()]);
                self.differs(Kind::MissingObject, &feed.name, Harm::Writes, "is missing or detached", Some(create));
                false
            }
            Some(live) if live.engine != "MaterializedView" => {
                self.differs(Kind::Engine, &feed.name, Harm::Writes, "is not a materialized view: rename it", None);
                false
            }
            Some(live) => {
                let mut found = Vec::new();
                if Clauses::of(&live.create).target() != [schema.database(), &feed.to] {
                    found.push(format!("does not fill `{}`", feed.to));
                }
                if !same_sql(&live.select, &ddl::feed_select(schema, feed)) {
                    found.push(format!("does not read every commit of `{}` as it is", feed.from));
                }
                let replace = Mend::new(Phase::Feeds, Risk::Destructive, [drop.clone(), create.clone()]);
                for detail in &found {
                    self.differs(Kind::MaterializedView, &feed.name, Harm::Writes, detail, Some(replace.clone()));
                }
                found.is_empty()
            }
        };

        let has_history = objects.get(&feed.from).is_some_and(|history| history.has_rows);
        if has_history && !(has_fed && objects.contains_key(&feed.to)) {
            let reason = format!("`{}` may lack commits that the history has", feed.to);
            if has_fed {
                self.offer(reason.clone(), Mend::new(Phase::Unfeed, Risk::Automatic, [drop]));
                self.offer(reason.clone(), Mend::new(Phase::Feeds, Risk::Automatic, [create]));
            }
            for phase in [Phase::CatchUpBefore, Phase::CatchUpAfter] {
                self.offer(
                    reason.clone(),
                    Mend::new(phase, Risk::Automatic, [catch_up::statement(schema, feed.fills, Scope::All)]),
                );
            }
        }
    }

    pub(super) fn flat_view(&mut self) {
        let schema = self.schema;
        let name = schema.state_flat_view();
        let Some(live) = self.server.objects.get(name) else {
            // Of writers that race to create it, one wins, and the others decide again.
            let create = ddl::flat_view(schema, "CREATE VIEW IF NOT EXISTS", &FlatLineage::default());
            let create = Mend::new(Phase::View, Risk::Automatic, [create]);
            return self.differs(Kind::MissingObject, name, Harm::Queries, "is missing", Some(create));
        };
        let statement = schema.flat_view(&FlatLineage::parse(&live.comment));
        let replace = |risk| Some(Mend::new(Phase::View, risk, [statement.clone()]));
        // A writer that may not replace the view has not added its stored columns either.
        let take_over = || {
            let add: Vec<_> =
                schema.tables().iter().map(|table| ddl::add_columns(schema, table, &table.stored)).collect();
            Mend::new(Phase::View, Risk::Destructive, [add.concat(), vec![statement.clone()]].concat())
        };
        match self.action {
            ViewAction::Leave => {
                if let Some(column) = self.absent_stored_column(&live.select) {
                    let detail = format!("reads the missing column `{column}`: start the newer writer that made it");
                    self.differs(Kind::MissingColumn, name, Harm::None, detail, Some(take_over()));
                }
                return;
            }
            ViewAction::Refuse => {
                let detail = format!(
                    "was written by hand, so it is left alone: to hand it over, rename it or run `{}`",
                    ddl::drop_view(schema, name)
                );
                let mend = (live.engine == "View").then(take_over);
                return self.differs(Kind::HandWrittenView, name, Harm::Queries, detail, mend);
            }
            ViewAction::Replace => {
                let detail = format!("is older than this writer's definition, {}", schema.definition());
                self.differs(Kind::OutdatedView, name, Harm::Queries, detail, replace(Risk::Automatic));
            }
            _ => {}
        }
        for column in schema.view_columns() {
            let (kind, detail) = match live.columns.get(&column.name) {
                Some((ty, _)) if *ty == column.ty => continue,
                Some((ty, _)) => {
                    (Kind::ColumnType, format!("has the column `{}` as {ty}, not {}", column.name, column.ty))
                }
                None => (Kind::MissingColumn, format!("lacks the column `{}`", column.name)),
            };
            self.differs(kind, name, Harm::Queries, detail, replace(Risk::Automatic));
        }
    }

    /// One that this `SELECT` reads and the state table lacks, as when an older writer made the table again.
    fn absent_stored_column<'s>(&self, select: &'s str) -> Option<&'s str> {
        let state = self.server.objects.get(self.schema.state_table())?;
        let mut read = select.split(' ').filter_map(|word| word.strip_prefix("s."));
        read.find(|name| is_stored_name(name) && !state.columns.contains_key(*name))
    }
}
