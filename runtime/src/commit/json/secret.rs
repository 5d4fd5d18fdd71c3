//! Fields that every serializer writes except the sink's.

use std::cell::Cell;

use serde::{Serialize, Serializer};

/// The name of the newtype that stands for a secret while a commit is serialized.
pub(crate) const SECRET: &str = "$clickhouse_sink::secret";

thread_local! {
    static IS_IN_COMMIT: Cell<bool> = const { Cell::new(false) };
}

/// For `#[serde(serialize_with = "clickhouse_sink::secret")]`: keeps a field out of ClickHouse.
///
/// It works on a field of any serde type, at any depth of a state or an event. A [`Commit`](crate::Commit)
/// leaves the field out, or writes `null` where it has no key, and the derives give it no column. Every
/// other serializer, such as your event store's, writes the value unchanged. So give the commit the value
/// itself: JSON that you made from it beforehand already contains the secret.
///
/// ```
/// # use clickhouse_sink::{ClickHouseSink, Commit};
/// #[derive(serde::Serialize, ClickHouseSink)]
/// #[sink(context = "sales", aggregate = "payment")]
/// struct Payment {
///     #[serde(serialize_with = "clickhouse_sink::secret")]
///     card: String,
/// }
///
/// let payment = Payment { card: "4111 1111".into() };
/// assert!(serde_json::to_string(&payment)?.contains("4111 1111"));
/// assert!(!Commit::new("p-1", 1, std::time::UNIX_EPOCH, &payment)?.to_json_row().contains("4111 1111"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// The errors of the value's own `Serialize`.
pub fn secret<T: Serialize + ?Sized, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    // The value is withheld here and not in the sink's serializer, because `flatten`, internal tags and
    // `serde_json::to_value` stand between the two and would drop the newtype's name.
    if IS_IN_COMMIT.get() { serializer.serialize_newtype_struct(SECRET, &()) } else { value.serialize(serializer) }
}

/// While this value exists, [`secret`] withholds values on this thread.
pub(crate) struct WithholdSecrets {
    was_in_commit: bool,
}

impl WithholdSecrets {
    #[inline]
    pub(crate) fn start() -> Self {
        Self { was_in_commit: IS_IN_COMMIT.replace(true) }
    }
}

impl Drop for WithholdSecrets {
    #[inline]
    fn drop(&mut self) {
        IS_IN_COMMIT.set(self.was_in_commit);
    }
}

/// Is implemented only if the function `Self` is the function `Ours`.
#[diagnostic::on_unimplemented(
    message = "a function writes this field, and it is not `clickhouse_sink::secret`",
    label = "the column is not known",
    note = "say what it writes, as in `#[sink(as = String)]`, or add `#[sink(skip)]`"
)]
pub trait IsSecret<Ours> {}

#[diagnostic::do_not_recommend]
impl<F> IsSecret<F> for F {}

/// Any serializer, to give [`secret`] a concrete type.
pub type AnySerializer = serde_json::value::Serializer;

/// Compiles only if a field's `serialize_with` is the given instance of [`secret`].
pub const fn check_secret<Ours: Copy, Theirs: IsSecret<Ours> + Copy>(_: Ours, _: Theirs) {}
