//! Assertions that several test packages share.

use std::time::Duration;

/// Polls every 20 ms until a background task has made the condition true, and panics after this many polls.
pub async fn poll_until(polls: usize, what: &str, mut is_true: impl AsyncFnMut() -> bool) {
    for _ in 0..polls {
        if is_true().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("timed out waiting until {what}");
}

/// Panics unless the text has every part.
#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
