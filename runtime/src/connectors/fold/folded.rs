//! A state that takes each version of its stream once, in order.

/// A stream's state, and the version that must come next.
pub(super) struct Folded<S> {
    pub(super) state: S,
    next: u64,
    /// Whether the stream is still empty, and may start at 1 as well as at 0.
    may_start_at_one: bool,
    /// Whether the stream was taken to have no version 0.
    pub(super) has_skipped_zero: bool,
}

/// A version that is not the next one. A state that took it would be wrong and look right.
pub(super) enum OutOfOrder {
    /// This earlier version has not come.
    Lacks(u64),
    Repeated,
}

impl<S: Default> Folded<S> {
    /// The state before the first event. Without `first_version`, the stream may start at 0 or at 1.
    pub(super) fn new(first_version: Option<u64>) -> Self {
        let (next, may_start_at_one) = (first_version.unwrap_or(0), first_version.is_none());
        Self { state: S::default(), next, may_start_at_one, has_skipped_zero: false }
    }
}

impl<S> Folded<S> {
    /// The lowest version that the state can take.
    pub(super) fn next_version(&self) -> u64 {
        self.next
    }

    /// Moves on to this version, and returns the state for that version's events to be applied to.
    pub(super) fn advance(&mut self, version: u64) -> Result<&mut S, OutOfOrder> {
        let expected = if self.may_start_at_one { version.min(1) } else { self.next };
        if version != expected {
            return Err(if version > expected { OutOfOrder::Lacks(expected) } else { OutOfOrder::Repeated });
        }
        self.has_skipped_zero |= version > self.next;
        (self.next, self.may_start_at_one) = (version.saturating_add(1), false);
        Ok(&mut self.state)
    }
}
