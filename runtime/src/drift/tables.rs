//! How a table can differ from the expected one.

use super::catalog::Object;
use super::catch_up;
use super::clauses::{Clauses, Expiry};
use super::difference::{DifferenceKind as Kind, Harm};
use super::survey::{Mend, Phase, Risk, Surveyor};
use super::tokens::same_sql;
use crate::column::stored::is_stored_name;
use crate::schema::ddl;
use crate::schema::objects::{Column, Holds, Table};
use crate::sql::writer::{identifier, list};
use crate::view::lineage::{Occasion, ViewAction};

impl Surveyor<'_> {
    pub(super) fn table(&mut self, table: &Table) {
        let Some(live) = self.server.objects.get(&table.name) else {
            let create = Mend::new(Phase::Create, Risk::Automatic, self.create(table));
            return self.differs(Kind::MissingObject, &table.name, Harm::Writes, "is missing", Some(create));
        };
        let clauses = Clauses::of(&live.engine_full);
        let is_sound = self.engine_and_keys(table, live, &clauses) && has_key_types(table, live);
        self.columns(table, live, &table.columns, Harm::Writes, is_sound);
        self.columns(table, live, self.needed(table), Harm::Queries, is_sound);
        if is_sound && table.distributes.is_none() {
            self.ttl(table, &clauses);
            self.window(table, &clauses);
            self.window_age(table, &clauses);
        }
    }

    /// The stored columns that the view reads or is about to. An outdated writer needs none.
    fn needed<'t>(&self, table: &'t Table) -> &'t [Column] {
        if matches!(self.action, ViewAction::Leave | ViewAction::Refuse) { &[] } else { &table.stored }
    }

    fn create(&self, table: &Table) -> Vec<String> {
        [vec![ddl::create_table(self.schema, table)], ddl::add_columns(self.schema, table, self.needed(table))].concat()
    }

    /// Whether they are right. None of them can be altered, so the mend is a new table.
    fn engine_and_keys(&mut self, table: &Table, live: &Object, clauses: &Clauses) -> bool {
        let engine = ddl::engine(self.schema, table);
        let is_merge_tree = table.distributes.is_none();
        let is_cloud = is_merge_tree && live.engine == "SharedReplacingMergeTree";
        let has_engine = (is_cloud || engine.starts_with(&format!("{}(", live.engine)))
            && clauses.engine_arguments(is_merge_tree) == Clauses::of(&engine).engine_arguments(false);

        let mut found = Vec::new();
        if !has_engine {
            let arguments = list(clauses.engine_arguments(is_merge_tree));
            // Other engines may take a password.
            let shown =
                if live.engine.ends_with("MergeTree") || live.engine == "Distributed" { &arguments } else { ".." };
            found.push((Kind::Engine, format!("has the engine {}({shown}), not {engine}", live.engine)));
        }
        for (kind, what, live, expected) in [
            (Kind::SortingKey, "sorting", &live.sorting_key, table.holds.sorting_key()),
            (Kind::PartitionKey, "partition", &live.partition_key, table.holds.partition_key()),
        ] {
            if is_merge_tree && !same_sql(live, expected) {
                found.push((kind, format!("has the {what} key ({live}), not ({expected})")));
            }
        }
        for (kind, detail) in &found {
            self.differs(*kind, &table.name, Harm::Writes, detail, Some(self.rebuild(table, live)));
        }
        found.is_empty()
    }

    /// Keeps the old table as `<name>_replaced_<the start of its UUID>`, and copies its rows.
    fn rebuild(&self, table: &Table, live: &Object) -> Mend {
        let schema = self.schema;
        let old = format!("{}_replaced_{:.8}", table.name, live.uuid);
        let feeds: Vec<_> =
            schema.feeds().into_iter().filter(|feed| [&feed.from, &feed.to].contains(&&table.name)).collect();
        let mut statements: Vec<_> = feeds.iter().map(|feed| ddl::drop_view(schema, &feed.name)).collect();
        statements.push(ddl::rename_table(schema, &table.name, &old));
        statements.extend(self.create(table));
        if table.distributes.is_none() || live.engine != "Distributed" {
            let columns =
                list(table.columns.iter().map(|column| &column.name).filter(|name| live.columns.contains_key(*name)));
            statements.push(catch_up::copy(&schema.qualified(&old), &schema.qualified(&table.name), &columns));
        }
        statements.extend(feeds.iter().map(|feed| ddl::create_feed(schema, feed)));
        Mend::new(Phase::Rebuild, Risk::Destructive, statements)
    }

    fn columns(&mut self, table: &Table, live: &Object, expected: &[Column], harm: Harm, can_alter: bool) {
        let missing: Vec<_> =
            expected.iter().filter(|column| !live.columns.contains_key(&column.name)).cloned().collect();
        let add = Mend::new(Phase::Alter, Risk::Automatic, ddl::add_columns(self.schema, table, &missing));
        for column in expected {
            let name = &column.name;
            let Some((ty, kind)) = live.columns.get(name) else {
                let mend = if can_alter { add.clone() } else { self.rebuild(table, live) };
                self.differs(Kind::MissingColumn, &table.name, harm, format!("lacks the column `{name}`"), Some(mend));
                continue;
            };
            // An operator's `DEFAULT` is harmless; any other kind decides what is stored.
            let kind = if kind == "DEFAULT" { "" } else { kind };
            let expected_kind = if is_stored_name(name) { "MATERIALIZED" } else { "" };
            if *ty != column.ty || kind != expected_kind {
                // A `DEFAULT` takes the place of another kind, and of each NULL.
                let change = if !expected_kind.is_empty() || kind.is_empty() && !ty.contains("Nullable(") {
                    format!("MODIFY COLUMN {name} {}", column.definition)
                } else {
                    format!(
                        "MODIFY COLUMN {name} {} DEFAULT defaultValueOfTypeName({})",
                        column.ty,
                        crate::sql::writer::literal(&column.ty)
                    )
                };
                let modify =
                    Mend::new(Phase::Alter, Risk::Destructive, [ddl::alter(self.schema, &table.name, &change)]);
                let mend = if can_alter { modify } else { self.rebuild(table, live) };
                let (found, wanted) = (format!("{ty} {kind}"), format!("{} {expected_kind}", column.ty));
                let detail = format!("has the column `{name}` as {}, not {}", found.trim_end(), wanted.trim_end());
                self.differs(Kind::ColumnType, &table.name, harm, detail, Some(mend));
            }
        }
    }

    fn ttl(&mut self, table: &Table, clauses: &Clauses) {
        let expected = ddl::ttl_seconds(self.schema, table).map_or(Expiry::Never, Expiry::After);
        let (live, has_tiering) = clauses.ttl();
        if live == expected {
            return;
        }
        let keeps_longer = match (live, expected) {
            (Expiry::After(live), Expiry::After(expected)) => expected > live,
            (Expiry::After(_), Expiry::Never) => true,
            _ => false,
        };
        // A running or outdated writer must not undo what was set for a newer one.
        let is_current = self.occasion == Occasion::StartUp && self.action != ViewAction::Leave;
        let risk = match (keeps_longer && !has_tiering, is_current) {
            (true, true) => Risk::Automatic,
            (true, false) => Risk::Offered,
            (false, _) => Risk::Destructive,
        };
        let change = match expected {
            // Each part keeps its own expiry, which must be worked out again.
            Expiry::After(seconds) => {
                format!("MODIFY TTL {} SETTINGS materialize_ttl_after_modify = 1", ddl::ttl(seconds))
            }
            _ => "REMOVE TTL".to_owned(),
        };
        let describe = |expiry| match expiry {
            Expiry::Never => "for good".to_owned(),
            Expiry::After(seconds) => format!("for {seconds} seconds"),
            Expiry::Custom => "by a TTL of its own".to_owned(),
        };
        // Only the history may expire: a state that does is lost.
        let harm = if table.holds == Holds::State { Harm::Queries } else { Harm::None };
        let mend = Mend::new(Phase::Alter, risk, [ddl::alter(self.schema, &table.name, &change)]);
        self.differs(
            Kind::Ttl,
            &table.name,
            harm,
            format!("keeps rows {}, not {}", describe(live), describe(expected)),
            Some(mend),
        );
    }

    fn window(&mut self, table: &Table, clauses: &Clauses) {
        let setting = ddl::window_setting(self.schema);
        let (live, expected) = (clauses.setting(setting).unwrap_or(0), self.schema.options().deduplication_window);
        if live == expected {
            return;
        }
        let risk = match live {
            _ if live > expected => Risk::Destructive,
            1.. if self.action == ViewAction::Leave => Risk::Offered,
            _ => Risk::Automatic,
        };
        let change = format!("MODIFY SETTING {setting} = {expected}");
        let mend = Mend::new(Phase::Alter, risk, [ddl::alter(self.schema, &table.name, &change)]);
        let harm = if live == 0 { Harm::Writes } else { Harm::None };
        let detail = format!("has a deduplication window of {live}, not {expected}");
        self.differs(Kind::DeduplicationWindow, &table.name, harm, detail, Some(mend));
    }

    fn window_age(&mut self, table: &Table, clauses: &Clauses) {
        let (setting, expected) = ddl::WINDOW_AGE;
        if self.schema.options().topology.replicated && clauses.setting(setting) < Some(expected) {
            let change = format!("MODIFY SETTING {setting} = {expected}");
            let mend = Mend::new(Phase::Alter, Risk::Automatic, [ddl::alter(self.schema, &table.name, &change)]);
            let detail = format!("may forget an insert in less than a week, as `{setting}` is not {expected}");
            self.differs(Kind::DeduplicationWindow, &table.name, Harm::None, detail, Some(mend));
        }
    }

    /// Offers to fill the stored columns that old rows lack, and to drop those that nothing reads.
    pub(super) fn stored_columns(&mut self) {
        let (schema, server) = (self.schema, self.server);
        let view = server.objects.get(schema.state_flat_view()).map_or("", |view| &view.select);
        // A `Distributed` table loses a column before the tables behind it do.
        for table in schema.tables().iter().rev().filter(|table| table.holds == Holds::State) {
            let Some(live) = server.objects.get(&table.name) else { continue };
            let each =
                |verb: &str, names: &[&String]| list(names.iter().map(|name| format!("{verb} {}", identifier(name))));

            let all_parts = server.parts.get("state");
            let is_unfilled = |name: &&String| !live.columns.contains_key(*name) || server.parts.get(*name) < all_parts;
            let unfilled: Vec<_> = self.needed(table).iter().map(|column| &column.name).filter(is_unfilled).collect();
            if live.has_rows && table.distributes.is_none() && !unfilled.is_empty() {
                let fill = ddl::alter(schema, &table.name, &each("MATERIALIZE COLUMN", &unfilled));
                let reason = format!("old rows of `{}` compute stored columns on each read", table.name);
                self.offer(reason, Mend::new(Phase::Tidy, Risk::Offered, [fill]));
            }

            let is_read =
                |name: &String| view.contains(name.as_str()) || table.stored.iter().any(|column| column.name == *name);
            let stored = live.columns.iter().filter(|(name, (_, kind))| kind == "MATERIALIZED" && is_stored_name(name));
            let unread: Vec<_> = stored.map(|(name, _)| name).filter(|name| !is_read(name)).collect();
            if !unread.is_empty() {
                let drop = ddl::alter(schema, &table.name, &each("DROP COLUMN IF EXISTS", &unread));
                let reason =
                    format!("`{}` has stored columns that neither the flat view nor this writer reads", table.name);
                self.offer(reason, Mend::new(Phase::Tidy, Risk::Destructive, [drop]));
            }
        }
    }
}

/// The type of a column that the engine sorts, partitions or replaces by cannot be altered either.
fn has_key_types(table: &Table, live: &Object) -> bool {
    let keys = [table.holds.sorting_key(), table.holds.partition_key(), table.holds.version_column()];
    let is_key = |column: &&Column| table.distributes.is_none() && keys.iter().any(|key| key.contains(&column.name));
    table
        .columns
        .iter()
        .filter(is_key)
        .all(|column| live.columns.get(&column.name).is_none_or(|(ty, _)| *ty == column.ty))
}
