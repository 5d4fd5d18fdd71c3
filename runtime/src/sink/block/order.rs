//! The order of the tables' key.

use std::cmp;

use crate::commit::row::borrowed_row::Row;

/// What identifies a commit, in the order of the tables' sorting key.
pub(crate) fn key<'a>(row: &Row<'a>) -> (&'a str, &'a str, u64) {
    (row.tenant_id, row.aggregate_id, row.version)
}

/// The order of two aggregates, each given as its tenant and its id. On some CPUs, `memcmp` is very slow for empty
/// text.
#[inline]
pub(crate) fn compare_aggregates(one: (&str, &str), other: (&str, &str)) -> cmp::Ordering {
    let tenants = if one.0.is_empty() && other.0.is_empty() { cmp::Ordering::Equal } else { one.0.cmp(other.0) };
    tenants.then_with(|| one.1.cmp(other.1))
}

#[inline]
pub(crate) fn have_same_aggregate(one: &Row<'_>, other: &Row<'_>) -> bool {
    compare_aggregates((one.tenant_id, one.aggregate_id), (other.tenant_id, other.aggregate_id)).is_eq()
}

/// The order of two commits' keys.
#[inline]
pub(crate) fn compare_keys(one: &Row<'_>, other: &Row<'_>) -> cmp::Ordering {
    compare_aggregates((one.tenant_id, one.aggregate_id), (other.tenant_id, other.aggregate_id))
        .then(one.version.cmp(&other.version))
}

/// The rows in the order of their keys. Of rows with the same key, only the last is kept, as in a write.
pub(crate) fn last_of_each_key<'a>(rows: &[Row<'a>]) -> Vec<Row<'a>> {
    sorted_positions(rows).into_iter().map(|position| rows[position]).collect()
}

/// The positions of the rows in the order of their keys. Of rows with the same key, only the last is kept.
pub(super) fn sorted_positions(rows: &[Row<'_>]) -> Vec<usize> {
    let mut order = Vec::with_capacity(rows.len());
    for_each_aggregate(rows, key, |positions| {
        let versions = positions.chunk_by(|&one, &other| rows[one].version == rows[other].version);
        order.extend(versions.filter_map(<[_]>::last));
    });
    order
}

/// Passes the positions of each aggregate's items to `each`, in the order of their keys and then of the positions.
pub(crate) fn for_each_aggregate<'a, T>(
    items: &'a [T],
    key: impl Fn(&'a T) -> (&'a str, &'a str, u64),
    mut each: impl FnMut(&[usize]),
) {
    // An aggregate's items often come together, so runs of items are sorted first, by the start of their ids.
    let mut runs = Vec::<((SortKey<'_>, u128), usize, usize)>::new();
    for (position, (tenant_id, aggregate_id, _)) in items.iter().map(&key).enumerate() {
        let start_of_key = (SortKey::of(tenant_id), SortKey::of(aggregate_id).head);
        match runs.last_mut() {
            Some((last, _, end)) if *last == start_of_key => *end += 1,
            _ => runs.push((start_of_key, position, position + 1)),
        }
    }
    runs.sort_unstable();
    let (mut positions, id) = (Vec::new(), |position: usize| key(&items[position]).1);
    for runs in runs.chunk_by(|one, other| one.0 == other.0) {
        positions.clear();
        positions.extend(runs.iter().flat_map(|&(_, start, end)| start..end));
        positions.sort_by_key(|&position| (id(position), key(&items[position]).2));
        positions.chunk_by(|&one, &other| id(one) == id(other)).for_each(&mut each);
    }
}

/// Text that sorts as its bytes do. Most comparisons end at `head`, and so read no row's memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SortKey<'a> {
    /// The first 15 bytes, padded with zeros, and then their number.
    head: u128,
    rest: Option<&'a [u8]>,
}

impl<'a> SortKey<'a> {
    fn of(text: &'a str) -> Self {
        let (first, rest) = text.as_bytes().split_at(text.len().min(15));
        let mut head = [0; 16];
        head[..first.len()].copy_from_slice(first);
        head[15] = first.len() as u8;
        Self { head: u128::from_be_bytes(head), rest: (!rest.is_empty()).then_some(rest) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_come_in_the_order_of_their_keys_whatever_the_ids_have_in_common() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut text = || {
            let end = String::from_iter((0..rng.u8(..4)).filter_map(|_| rng.choice(['\0', '\u{e}', 'a', 'é'])));
            "a".repeat(rng.choice([0, 13, 14, 15]).unwrap()) + &end
        };
        let items = Vec::from_iter((0..20_000).map(|number| (text(), text(), number % 3)));
        let mut aggregates = Vec::new();
        for_each_aggregate(&items, |item| (&item.0, &item.1, item.2), |positions| aggregates.push(positions.to_vec()));

        let mut sorted = Vec::from_iter(0..items.len());
        sorted.sort_by_key(|&position| &items[position]);
        let aggregate = |position: usize| (&items[position].0, &items[position].1);
        assert!(aggregates.iter().eq(sorted.chunk_by(|&one, &other| aggregate(one) == aggregate(other))));
    }
}
