//! Days since 1970 and dates of the Gregorian calendar, from year 1 on.

pub(crate) const SECONDS_PER_DAY: i64 = 86_400;

fn is_leap(year: i64) -> bool {
    year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)
}

/// The day on which the year begins.
pub(crate) fn new_year(year: i64) -> i64 {
    let past = year - 1;
    past * 365 + past / 4 - past / 100 + past / 400 - 719_162
}

/// The day of the year, from 0, on which the month begins. Month 13 gives the year's length.
pub(crate) fn month_start(year: i64, month: usize) -> i64 {
    const STARTS: [i64; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    STARTS[month - 1] + i64::from(month > 2 && is_leap(year))
}

/// The year, month and day of a day.
pub(crate) fn date(day: i64) -> (i64, usize, i64) {
    let mut year = 1970 + day.div_euclid(if day < 0 { 365 } else { 366 });
    while new_year(year + 1) <= day {
        year += 1;
    }
    let day = day - new_year(year);
    let month = (1..=12).rfind(|&month| month_start(year, month) <= day).unwrap_or(1);
    (year, month, day - month_start(year, month) + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_days() {
        assert_eq!(date(0), (1970, 1, 1));
        assert_eq!(date(11_016), (2000, 2, 29));
        assert_eq!(date(19_675), (2023, 11, 14));
        assert_eq!(date(47_541), (2100, 3, 1));
        assert_eq!(new_year(10_000) * SECONDS_PER_DAY, 253_402_300_800);
    }
}
