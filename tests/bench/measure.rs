//! Timing sides in turn, and printing their ratio.

use std::time::{Duration, Instant};

/// The median time of each side. The sides take turns, so that a slow spell of the machine hits all,
/// and a first round warms them up.
pub async fn medians<const SIDES: usize>(
    rounds: usize,
    mut side: impl AsyncFnMut(usize) -> Duration,
) -> [Duration; SIDES] {
    let mut times = [const { Vec::new() }; SIDES];
    for round in 0..=rounds {
        for index in (0..SIDES).map(|turn| (turn + round) % SIDES) {
            let time = side(index).await;
            times[index].extend((round > 0).then_some(time));
        }
    }
    times.map(|mut times| *times.select_nth_unstable(rounds / 2).1)
}

pub async fn timed(work: impl Future) -> Duration {
    let start = Instant::now();
    std::hint::black_box(work.await);
    start.elapsed()
}

/// The user and system time of a process, which Linux counts in hundredths of a second.
pub fn cpu_time(process_id: u32) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{process_id}/stat")).unwrap();
    let ticks = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
    Duration::from_millis(10 * ticks.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
}

pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
    None,
}

pub fn report(what: &str, numerator: Duration, denominator: Duration, goal: Goal) {
    let ratio = numerator.div_duration_f64(denominator);
    let verdict = |is_met| if is_met { "met" } else { "MISSED" };
    let goal = match goal {
        Goal::AtLeast(least) => format!("goal >= {least}: {}", verdict(ratio >= least)),
        Goal::AtMost(most) => format!("goal <= {most}: {}", verdict(ratio <= most)),
        Goal::None => String::new(),
    };
    println!("  {what:<64} {ratio:>6.2}x  {numerator:>9.2?} / {denominator:<9.2?}  {goal}");
}
