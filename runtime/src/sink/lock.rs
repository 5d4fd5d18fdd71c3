//! Locking without regard to poisoning.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No code that holds one of the sink's locks can leave its data half changed, so a poisoned lock is usable.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
