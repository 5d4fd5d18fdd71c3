//! Notices from the catalog that the state or events table was not being filled for a time.

use std::collections::{HashMap, HashSet};

use crate::drift::catalog::Catalog;
use crate::drift::fix::{Fix, Phase};
use crate::schema::sink_schema::SinkSchema;

#[derive(Default)]
pub(super) struct Gaps {
    /// The UUIDs that each object has had, by its host and its name. Servers may share a host's name.
    uuids: HashMap<(String, String), HashSet<String>>,
    /// How many more checks will ask for a catch-up when they pass.
    catch_ups_due: u8,
}

impl Gaps {
    /// Notes the signs of a gap: a table or a materialized view that was dropped and created again since the last
    /// check, a new marker of a catch-up, or a fix that will create that marker.
    pub(super) fn note(&mut self, schema: &SinkSchema, catalog: &Catalog, fixes: &[Fix]) {
        let (marker, before) = (schema.catch_up_marker(), self.uuids.clone());
        let filling = Vec::from_iter(schema.materialized_views().into_iter().flat_map(|view| [view.name, view.to]));
        for server in catalog.servers() {
            for (name, object) in server.objects.iter().filter(|(name, _)| filling.contains(name) || **name == marker) {
                let key = (server.host.clone(), name.clone());
                if before.get(&key).map_or(*name == marker, |uuids| !uuids.contains(&object.uuid)) {
                    self.catch_ups_due = self.catch_ups_due.max(1);
                }
                self.uuids.entry(key).or_default().insert(object.uuid.clone());
            }
        }
        if fixes.iter().any(|fix| fix.phase == Phase::MarkCatchUp) {
            // The second catch-up is for inserts that began before the materialized view was back, and ended late.
            self.catch_ups_due = 2;
        }
    }

    pub(super) fn is_catch_up_due(&self) -> bool {
        self.catch_ups_due > 0
    }

    /// Whether the check that has just passed must ask for a catch-up.
    pub(super) fn take_catch_up(&mut self) -> bool {
        let is_due = self.is_catch_up_due();
        self.catch_ups_due -= u8::from(is_due);
        is_due
    }
}
