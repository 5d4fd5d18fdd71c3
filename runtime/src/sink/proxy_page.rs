//! The error for an answer that is not ClickHouse's, such as a proxy's or a load balancer's.
//!
//! The official client gives the HTTP status only if the answer has no body, so the status is read from
//! the page. The page itself is never shown: it may repeat the request's headers, and with them the password.

use std::fmt;

use crate::error::{Error, ErrorKind};

/// Each status, its name, and other words that pages use for it.
const STATUSES: [(u16, &str, &[&str]); 20] = [
    (301, "Moved Permanently", &[]),
    (302, "Found", &["redirect", "has moved"]),
    (303, "See Other", &[]),
    (307, "Temporary Redirect", &[]),
    (308, "Permanent Redirect", &[]),
    (400, "Bad Request", &[]),
    (401, "Unauthorized", &["unauthenticated", "authentication", "credentials", "sign in", "log in", "login"]),
    (403, "Forbidden", &["denied", "blocked", "not authorized", "permission"]),
    (404, "Not Found", &["no route", "no such"]),
    (405, "Method Not Allowed", &[]),
    (407, "Proxy Authentication Required", &[]),
    (408, "Request Timeout", &[]),
    (413, "Content Too Large", &["too large", "too big"]),
    (414, "URI Too Long", &[]),
    (429, "Too Many Requests", &["rate limit"]),
    (431, "Request Header Fields Too Large", &[]),
    (500, "Internal Server Error", &[]),
    (502, "Bad Gateway", &[]),
    (503, "Service Unavailable", &["unavailable", "upstream", "maintenance", "overload", "busy", "try again"]),
    (504, "Gateway Timeout", &["timeout", "timed out", "time-out"]),
];

/// The source of an error whose page names no status. It may be a refusal, so it is retried only briefly.
#[derive(Debug)]
pub(super) struct UnknownStatus;

pub(super) fn error(page: &str) -> Error {
    let Some((status, name)) = status(page) else {
        let message = "a proxy answered in ClickHouse's place, with an error page that names no HTTP status: \
                       see the proxy's log";
        return Error::new(ErrorKind::Unavailable, message).with_source(UnknownStatus);
    };
    let answered = format!("a proxy answered in ClickHouse's place, with HTTP {status} {name}");
    match status {
        408 | 429 | 500.. => Error::new(ErrorKind::Unavailable, answered),
        413 => {
            Error::new(ErrorKind::Rejected, answered + ": raise its limit on a request's size, or write less at once")
        }
        _ => Error::new(
            ErrorKind::Rejected,
            answered + ": check the client's URL and credentials, and the proxy's rules",
        ),
    }
}

/// A number counts before a name, and a name before other words. Between words, the later status wins,
/// since retrying a refusal does less harm than giving up on a temporary fault.
fn status(page: &str) -> Option<(u16, &'static str)> {
    let page = page.to_ascii_lowercase();
    let page = page
        .split_once("</style>")
        .map_or(page.clone(), |(head, body)| format!("{} {body}", head.split("<style").next().unwrap_or_default()));
    let mut words = page.split(|c: char| !c.is_ascii_alphanumeric() && !".-_/".contains(c));
    let by_number =
        words.find_map(|word| STATUSES.iter().find(|status| word.trim_end_matches('.').parse() == Ok(status.0)));
    let by_name = || STATUSES.iter().rfind(|status| page.contains(&status.1.to_ascii_lowercase()));
    let by_words = || STATUSES.iter().rfind(|status| status.2.iter().any(|words| page.contains(words)));
    by_number.or_else(by_name).or_else(by_words).map(|&(status, name, _)| (status, name))
}

impl fmt::Display for UnknownStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the HTTP status is not known")
    }
}

impl std::error::Error for UnknownStatus {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_is_read_from_a_number_a_name_or_usual_words() {
        let cases = [
            ("308 Permanent Redirect", Some(308)),
            ("<html><style>b { font-weight: 400 }</style><h1>Error 503.</h1> nginx/1.403", Some(503)),
            (r#"{"message":"Forbidden"}"#, Some(403)),
            ("page not found", Some(404)),
            ("Access denied by policy", Some(403)),
            ("no healthy upstream", Some(503)),
            ("The login service is unavailable", Some(503)),
            ("Oops", None),
        ];
        for (page, expected) in cases {
            assert_eq!(status(page).map(|(status, _)| status), expected, "{page}");
        }
    }
}
