//! The TTLs that the tables have. An operator may have set others than the options name.

use crate::drift::retention::Retention;
use crate::error::Result;
use crate::schema::table::TableKind;
use crate::sink::server::connection::Connection;

#[derive(Clone)]
pub(crate) struct Retentions(Vec<(TableKind, Retention)>);

impl Retentions {
    pub(crate) async fn read(connection: &Connection) -> Result<Self> {
        let (catalog, schema) = (connection.catalog_if_readable().await?, &connection.schema);
        let retention = |kind: TableKind| {
            let live = catalog.as_ref().and_then(|catalog| catalog.connected.objects.get(&schema.local_name(kind)));
            let live = live.map(|table| Retention::of(&table.engine_full)).filter(|it| *it != Retention::Forever);
            let of_options = schema.options().ttl_seconds().filter(|_| kind.keeps_history()).map(Retention::Exactly);
            live.or(of_options).map(|retention| (kind, retention))
        };
        Ok(Self(schema.table_kinds().iter().copied().filter_map(retention).collect()))
    }

    pub(crate) fn of(&self, kind: TableKind) -> Retention {
        self.0.iter().find(|(table, _)| *table == kind).map_or(Retention::Forever, |(_, retention)| *retention)
    }
}
