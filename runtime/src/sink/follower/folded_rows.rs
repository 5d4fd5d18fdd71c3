//! A fold, as a follower reads it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::source::{Page, Source};
use crate::error::Error;
use crate::sink::fold::folder::Folder;

/// Its pages have `rows`, and no `commits`.
pub(super) struct FoldedRows {
    pub(super) folder: Folder,
    pub(super) states: CachedStates,
}

/// Whether the fold's states are still right. To fold a long stream again takes long, so a fold keeps its states while
/// instances only take turns.
#[derive(Clone, Default)]
pub(super) struct CachedStates {
    are_outdated: Arc<AtomicBool>,
}

impl CachedStates {
    /// Has the next pass through the source start without states.
    pub(super) fn mark_outdated(&self) {
        self.are_outdated.store(true, Ordering::Relaxed);
    }
}

impl Source<()> for FoldedRows {
    type Error = Error;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<()>, Error> {
        Ok(Page::of_fold(self.folder.read(after).await?, |rows| Page { rows, ..Page::caught_up() }))
    }

    fn is_permanent(&self, error: &Error) -> bool {
        !error.is_transient()
    }

    fn forget(&mut self) {
        if self.states.are_outdated.swap(false, Ordering::Relaxed) {
            self.folder.forget();
        } else {
            self.folder.note_jump();
        }
    }
}
