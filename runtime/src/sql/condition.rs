//! Combines SQL conditions, and leaves out the parts that cannot change the result.

pub(crate) const TRUE: &str = "1";
pub(crate) const FALSE: &str = "0";

/// The conditions, joined by `AND`.
pub(crate) fn all<T: AsRef<str>>(conditions: impl IntoIterator<Item = T>) -> String {
    join(conditions, " AND ", TRUE, FALSE)
}

/// The conditions, joined by `OR`.
pub(crate) fn any<T: AsRef<str>>(conditions: impl IntoIterator<Item = T>) -> String {
    join(conditions, " OR ", FALSE, TRUE)
}

/// The condition if `applies`, and otherwise [`FALSE`].
pub(crate) fn only_if(applies: bool, condition: impl Into<String>) -> String {
    if applies { condition.into() } else { FALSE.to_owned() }
}

/// The condition, or [`TRUE`] if the condition `is_waived`.
pub(crate) fn unless(is_waived: bool, condition: impl Into<String>) -> String {
    if is_waived { TRUE.to_owned() } else { condition.into() }
}

fn join<T: AsRef<str>>(parts: impl IntoIterator<Item = T>, operator: &str, neutral: &str, decisive: &str) -> String {
    let parts = Vec::from_iter(parts);
    match Vec::from_iter(parts.iter().map(T::as_ref).filter(|part| *part != neutral)) {
        parts if parts.contains(&decisive) => decisive.to_owned(),
        parts if parts.len() > 1 => format!("({})", parts.join(operator)),
        parts => parts.first().copied().unwrap_or(neutral).to_owned(),
    }
}
