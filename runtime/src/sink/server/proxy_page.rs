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
pub(crate) struct UnknownStatus;

pub(crate) fn error(page: &str) -> Error {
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

/// A number in the page's text decides. Among words, those of a temporary fault come first, since retrying a
/// refusal does less harm than giving up on a temporary fault.
fn status(page: &str) -> Option<(u16, &'static str)> {
    let text = visible_text(&page.to_ascii_lowercase());
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && !".-_/".contains(c));
    let by_number = |word: &str| STATUSES.iter().find(|status| word.trim_end_matches('.').parse() == Ok(status.0));
    let is_named = |(_, name, words): &&(u16, &str, &[&str])| {
        let name = name.to_ascii_lowercase();
        let has_name = if name == "found" { text.trim_matches([' ', '.', '\n']) == name } else { text.contains(&name) };
        has_name || words.iter().any(|words| text.contains(words))
    };
    words.find_map(by_number).or_else(|| STATUSES.iter().rfind(is_named)).map(|&(status, name, _)| (status, name))
}

/// The page without its tags, styles and scripts.
fn visible_text(page: &str) -> String {
    let mut parts = page.split('<');
    let before_any_tag = parts.next();
    let visible = parts.filter(|part| !part.starts_with("style") && !part.starts_with("script"));
    Vec::from_iter(before_any_tag.into_iter().chain(visible.filter_map(|part| Some(part.split_once('>')?.1)))).join(" ")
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
            ("no healthy upstream found", Some(503)),
            (r#"<img width="400">Down for maintenance"#, Some(503)),
            (r#"<a href="/x">Found</a>."#, Some(302)),
            ("Permanent Redirect", Some(308)),
            ("The login service is unavailable", Some(503)),
            ("Oops", None),
        ];
        for (page, expected) in cases {
            assert_eq!(status(page).map(|(status, _)| status), expected, "{page}");
        }
    }
}
