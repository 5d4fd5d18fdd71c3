//! Random text for tokens and ids.

/// `BYTES` random bytes, as hex digits. A deduplication token that repeats loses its insert, so the bytes come from the
/// operating system: no application can seed that generator, and a forked process does not share its state.
pub(super) fn random_hex<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
    hex::encode(bytes)
}
