//! Turns the client's errors into ours, and decides which are worth retrying.

use std::error::Error as _;
use std::iter::successors;

use clickhouse::error::Error as ClientError;

use crate::error::{Error, ErrorKind};

const READONLY: u32 = 164;
pub(super) const UNKNOWN_SETTING: u32 = 115;
pub(super) const ACCESS_DENIED: u32 = 497;

/// Server error codes that are worth retrying.
const TRANSIENT: &[u32] = &[
    3,   // UNEXPECTED_END_OF_FILE
    32,  // ATTEMPT_TO_READ_AFTER_EOF
    33,  // CANNOT_READ_ALL_DATA
    40,  // CHECKSUM_DOESNT_MATCH
    95,  // CANNOT_READ_FROM_SOCKET
    96,  // CANNOT_WRITE_TO_SOCKET
    107, // FILE_DOESNT_EXIST
    159, // TIMEOUT_EXCEEDED
    READONLY, 202,  // TOO_MANY_SIMULTANEOUS_QUERIES
    203,  // NO_FREE_CONNECTION
    209,  // SOCKET_TIMEOUT
    210,  // NETWORK_ERROR
    225,  // NO_ZOOKEEPER
    236,  // ABORTED
    241,  // MEMORY_LIMIT_EXCEEDED
    242,  // TABLE_IS_READ_ONLY
    243,  // NOT_ENOUGH_SPACE
    252,  // TOO_MANY_PARTS
    279,  // ALL_CONNECTION_TRIES_FAILED
    285,  // TOO_FEW_LIVE_REPLICAS
    286,  // UNSATISFIED_QUORUM_FOR_PREVIOUS_WRITE
    319,  // UNKNOWN_STATUS_OF_INSERT
    394,  // QUERY_WAS_CANCELLED
    425,  // SYSTEM_ERROR
    439,  // CANNOT_SCHEDULE_TASK
    473,  // DEADLOCK_AVOIDED
    499,  // S3_ERROR
    517,  // CANNOT_ASSIGN_ALTER
    745,  // SERVER_OVERLOADED
    999,  // KEEPER_EXCEPTION
    1000, // POCO_EXCEPTION
];

/// The codes of a statement that lost a race with another writer's DDL.
pub(super) const RACE: &[u32] = &[
    57,  // TABLE_ALREADY_EXISTS
    60,  // UNKNOWN_TABLE
    82,  // DATABASE_ALREADY_EXISTS
    218, // TABLE_IS_DROPPED
];

pub(super) fn classify(error: ClientError) -> Error {
    let (is_transient, code) = match &error {
        ClientError::BadResponse(message) => match code(message) {
            // An account that may only read has this code too.
            Some(READONLY) if message.contains("in readonly mode") => (false, Some(READONLY)),
            Some(code) => (TRANSIENT.contains(&code), Some(code)),
            None => (!is_refusal(message), None),
        },
        ClientError::InvalidParams(_) | ClientError::Unsupported(_) | ClientError::Compression(_) => (false, None),
        _ => (true, None),
    };
    let message = match &error {
        ClientError::BadResponse(message) if code.is_some() => format!("ClickHouse answered: {message}"),
        // The client's own message stops at the first cause, and the last one says the most.
        _ => match successors(error.source(), |&cause| cause.source()).skip(1).last() {
            Some(cause) => format!("the request to ClickHouse failed: {error}: {cause}"),
            None => format!("the request to ClickHouse failed: {error}"),
        },
    };
    let kind = if is_transient { ErrorKind::Unavailable } else { ErrorKind::Rejected };
    Error::new(kind, message.chars().take(2000).collect::<String>()).with_code(code).with_source(error)
}

fn code(message: &str) -> Option<u32> {
    // A proxy's page may have a "Code" of its own.
    let is_servers = message.starts_with("Code: ") || message.contains("Exception: ");
    let (_, rest) = message.split_once("Code: ").filter(|_| is_servers)?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// Whether a proxy answered with a status that no retry changes. The client gives the status only as
/// text, or as the page that came with it.
fn is_refusal(message: &str) -> bool {
    let status = message.split_once("<title>").map_or(message, |(_, title)| title);
    let redirects = ["301 ", "302 ", "303 ", "307 ", "308 "];
    let refusals = ["400 ", "401 ", "403 ", "404 ", "405 ", "407 ", "413 ", "414 ", "Unauthorized", "Forbidden"];
    redirects.iter().chain(&refusals).any(|refusal| status.starts_with(refusal))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_code_decides_whether_to_retry() {
        let classified = |text: &str| classify(ClientError::BadResponse(text.to_owned()));
        let cases = [
            ("Code: 252. DB::Exception: Too many parts", true, Some(252)),
            ("Code: 60. DB::Exception: Unknown table", false, Some(60)),
            ("Code: 164. DB::Exception: Cannot execute query in readonly mode", false, Some(164)),
            ("<html>Error Code: 503</html>", true, None),
        ];
        for (text, is_transient, code) in cases {
            assert_eq!((classified(text).is_transient(), classified(text).code()), (is_transient, code), "{text}");
        }
    }
}
