//! Keeps the commits that a sink has in hand from undoing the sink's own erasures.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::replace;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{RwLock, RwLockReadGuard};

use crate::sink::lock::lock;

/// What one erasure removes.
pub(crate) enum Selection {
    Tenant(String),
    /// For each tenant, the ids of its aggregates.
    Aggregates(BTreeMap<String, BTreeSet<String>>),
}

impl Selection {
    pub(crate) fn of_aggregates(keys: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut tenants = BTreeMap::<_, BTreeSet<_>>::new();
        for (tenant_id, aggregate_id) in keys {
            tenants.entry(tenant_id).or_default().insert(aggregate_id);
        }
        Self::Aggregates(tenants)
    }

    /// The tenant or the aggregates' ids, but none that is empty.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let (tenant, tenants) = match self {
            Self::Tenant(tenant) => (Some(tenant), None),
            Self::Aggregates(tenants) => (None, Some(tenants)),
        };
        let ids = tenants.into_iter().flat_map(BTreeMap::values).flatten();
        tenant.into_iter().chain(ids).map(String::as_str).filter(|name| !name.is_empty())
    }

    pub(crate) fn contains(&self, tenant_id: &str, aggregate_id: &str) -> bool {
        match self {
            Self::Tenant(tenant) => tenant == tenant_id,
            Self::Aggregates(tenants) => tenants.get(tenant_id).is_some_and(|ids| ids.contains(aggregate_id)),
        }
    }
}

/// The erasures that have run at any time since the sink was handed some commits.
#[derive(Default)]
pub(crate) struct ErasedSince(Mutex<Vec<Arc<Selection>>>);

impl ErasedSince {
    pub(super) fn selections(&self) -> Vec<Arc<Selection>> {
        lock(&self.0).clone()
    }
}

/// The erasures of one sink and its clones.
#[derive(Default)]
pub(crate) struct Erasures {
    lists: Mutex<Lists>,
    /// Each insert has a read lock from when it picks its rows until it has its reply.
    inserts: RwLock<()>,
}

#[derive(Default)]
struct Lists {
    /// The list for commits that come now. It has the running erasures.
    current: Arc<ErasedSince>,
    /// The lists of commits that came before an erasure ended.
    earlier: Vec<Weak<ErasedSince>>,
}

/// An erasure counts as running until this value is dropped.
pub(crate) struct RunningErasure<'a> {
    erasures: &'a Erasures,
    selection: Arc<Selection>,
}

impl Erasures {
    /// The list for commits that the sink is handed now.
    pub(crate) fn since_now(&self) -> Arc<ErasedSince> {
        Arc::clone(&lock(&self.lists).current)
    }

    pub(super) async fn start_insert(&self) -> RwLockReadGuard<'_, ()> {
        self.inserts.read().await
    }

    /// Keeps these aggregates out of later inserts, and waits for the inserts that are under way.
    pub(crate) async fn start(&self, selection: &Arc<Selection>) -> RunningErasure<'_> {
        let running = RunningErasure { erasures: self, selection: Arc::clone(selection) };
        {
            let lists = lock(&self.lists);
            for list in lists.earlier.iter().filter_map(Weak::upgrade).chain([Arc::clone(&lists.current)]) {
                lock(&list.0).push(Arc::clone(selection));
            }
        }
        drop(self.inserts.write().await);
        running
    }
}

impl Drop for RunningErasure<'_> {
    fn drop(&mut self) {
        let mut lists = lock(&self.erasures.lists);
        let mut running = lists.current.selections();
        running.retain(|selection| !Arc::ptr_eq(selection, &self.selection));
        let ended = replace(&mut lists.current, Arc::new(ErasedSince(running.into())));
        lists.earlier.retain(|list| list.strong_count() > 0);
        lists.earlier.push(Arc::downgrade(&ended));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn commits_see_the_erasures_that_end_after_they_came() {
        let (erasures, mut lists) = (Erasures::default(), Vec::new());
        for tenant in ["first", "second"] {
            lists.push(erasures.since_now());
            let _running = erasures.start(&Arc::new(Selection::Tenant(tenant.to_owned()))).await;
            lists.push(erasures.since_now());
        }
        lists.push(erasures.since_now());
        assert_eq!(Vec::from_iter(lists.iter().map(|list| list.selections().len())), [2, 2, 1, 1, 0]);
    }
}
