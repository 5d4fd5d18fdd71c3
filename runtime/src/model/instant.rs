//! A point in time, as a date and a time of day in UTC.

use std::fmt;

use super::calendar::{SECONDS_PER_DAY, date, new_year};

/// It prints as RFC 3339, without the zone.
#[derive(Clone, Copy)]
pub(crate) struct Instant {
    /// The whole seconds since 1970.
    pub(crate) seconds: i64,
    pub(crate) nanos: u32,
}

impl Instant {
    /// `None` outside the years 1 to 9999.
    pub(crate) fn new(seconds: i64, nanos: u32) -> Option<Self> {
        (new_year(1)..new_year(10_000))
            .contains(&seconds.div_euclid(SECONDS_PER_DAY))
            .then_some(Self { seconds, nanos })
    }

    /// The year, the day of the year from 1, the hour, the minute, the second and the nanosecond.
    pub(crate) fn parts(self) -> [i64; 6] {
        let (day, second) = (self.seconds.div_euclid(SECONDS_PER_DAY), self.seconds.rem_euclid(SECONDS_PER_DAY));
        let year = date(day).0;
        [year, day - new_year(year) + 1, second / 3600, second / 60 % 60, second % 60, self.nanos.into()]
    }
}

impl fmt::Display for Instant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (year, month, day) = date(self.seconds.div_euclid(SECONDS_PER_DAY));
        let [.., hour, minute, second, nanos] = self.parts();
        write!(f, "{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}")?;
        if nanos > 0 { write!(f, ".{nanos:09}") } else { Ok(()) }
    }
}
