//! Turns the official client's errors into this crate's, and decides which are worth retrying.

use std::error::Error as _;
use std::iter::successors;

use clickhouse::error::Error as ClientError;

use crate::error::{Error, ErrorKind};

/// What the server's error message starts with.
const CODE: &str = "Code: ";
/// The line with the code has one of these: for the server's own exceptions, or for those of its libraries.
const AFTER_CODE: [&str; 3] = ["Exception: ", ", e.code() = ", ", type: "];

pub(crate) const BAD_ARGUMENTS: u32 = 36;
pub(crate) const UNKNOWN_IDENTIFIER: u32 = 47;
pub(crate) const UNKNOWN_TABLE: u32 = 60;
const UNKNOWN_DATABASE: u32 = 81;
pub(crate) const UNKNOWN_SETTING: u32 = 115;
pub(crate) const INCOMPATIBLE_COLUMNS: u32 = 122;
const READONLY: u32 = 164;
const REPLICA_ALREADY_EXISTS: u32 = 253;
const UNFINISHED: u32 = 341;
pub(super) const NO_SUCH_COLUMN: u32 = 16;
pub(crate) const ACCESS_DENIED: u32 = 497;

/// Server error codes that are worth retrying.
const TRANSIENT: &[u32] = &[
    3,    // UNEXPECTED_END_OF_FILE
    32,   // ATTEMPT_TO_READ_AFTER_EOF
    33,   // CANNOT_READ_ALL_DATA
    40,   // CHECKSUM_DOESNT_MATCH
    95,   // CANNOT_READ_FROM_SOCKET
    96,   // CANNOT_WRITE_TO_SOCKET
    107,  // FILE_DOESNT_EXIST
    159,  // TIMEOUT_EXCEEDED
    164,  // READONLY
    198,  // DNS_ERROR
    201,  // QUOTA_EXCEEDED
    202,  // TOO_MANY_SIMULTANEOUS_QUERIES
    203,  // NO_FREE_CONNECTION
    209,  // SOCKET_TIMEOUT
    210,  // NETWORK_ERROR
    225,  // NO_ZOOKEEPER
    234,  // NO_REPLICA_HAS_PART
    236,  // ABORTED
    241,  // MEMORY_LIMIT_EXCEEDED
    242,  // TABLE_IS_READ_ONLY
    243,  // NOT_ENOUGH_SPACE
    244,  // UNEXPECTED_ZOOKEEPER_ERROR
    252,  // TOO_MANY_PARTS
    253,  // REPLICA_ALREADY_EXISTS
    254,  // NO_ACTIVE_REPLICAS
    265,  // NO_AVAILABLE_REPLICA
    279,  // ALL_CONNECTION_TRIES_FAILED
    285,  // TOO_FEW_LIVE_REPLICAS
    286,  // UNSATISFIED_QUORUM_FOR_PREVIOUS_WRITE
    289,  // REPLICA_IS_NOT_IN_QUORUM
    319,  // UNKNOWN_STATUS_OF_INSERT
    341,  // UNFINISHED
    369,  // ALL_REPLICAS_ARE_STALE
    384,  // PART_IS_TEMPORARILY_LOCKED
    394,  // QUERY_WAS_CANCELLED
    416,  // REPLICA_STATUS_CHANGED
    425,  // SYSTEM_ERROR
    439,  // CANNOT_SCHEDULE_TASK
    473,  // DEADLOCK_AVOIDED
    499,  // S3_ERROR
    500,  // AZURE_BLOB_STORAGE_ERROR
    517,  // CANNOT_ASSIGN_ALTER
    529,  // NOT_A_LEADER
    667,  // NOT_INITIALIZED
    692,  // TOO_MANY_MUTATIONS
    733,  // TABLE_IS_BEING_RESTARTED
    745,  // SERVER_OVERLOADED
    749,  // TCP_CONNECTION_LIMIT_REACHED
    762,  // HTTP_CONNECTION_LIMIT_REACHED
    900,  // DISTRIBUTED_CACHE_ERROR
    905,  // DISTRIBUTED_CACHE_SERVER_IN_BACKOFF
    908,  // DISTRIBUTED_CACHE_SERVER_SLOW_DOWN
    999,  // KEEPER_EXCEPTION
    1000, // POCO_EXCEPTION
    1019, // QUERY_SLOT_ACQUISITION_TIMEOUT
    1020, // MEMORY_RESERVATION_ACQUISITION_TIMEOUT
];

/// A statement lost a race with another writer's DDL.
pub(crate) const RACE: &[u32] = &[
    57,  // TABLE_ALREADY_EXISTS
    60,  // UNKNOWN_TABLE
    82,  // DATABASE_ALREADY_EXISTS
    218, // TABLE_IS_DROPPED
];

/// A table or the database is gone.
pub(crate) const MISSING_OBJECT: &[u32] = &[
    60,  // UNKNOWN_TABLE
    81,  // UNKNOWN_DATABASE
    218, // TABLE_IS_DROPPED
];

/// A replica lacks part of the schema: it is new, has lost its disk, or has not yet applied some DDL.
pub(crate) const SCHEMA_NOT_THERE: &[u32] = &[
    16,  // NO_SUCH_COLUMN_IN_TABLE
    47,  // UNKNOWN_IDENTIFIER
    60,  // UNKNOWN_TABLE
    81,  // UNKNOWN_DATABASE
    253, // REPLICA_ALREADY_EXISTS
    390, // CANNOT_GET_CREATE_TABLE_QUERY
    701, // CLUSTER_DOESNT_EXIST: a `Replicated` database is also a cluster
];

/// A replica is out of touch with ZooKeeper, or behind the quorum.
const REPLICA_NOT_READY: &[u32] = &[
    225, // NO_ZOOKEEPER
    242, // TABLE_IS_READ_ONLY
    289, // REPLICA_IS_NOT_IN_QUORUM
    667, // NOT_INITIALIZED
];

/// A query reached one of the account's limits, and may succeed on fewer rows.
pub(crate) const TOO_LARGE: &[u32] = &[
    158, // TOO_MANY_ROWS
    160, // TOO_SLOW
    191, // SET_SIZE_LIMIT_EXCEEDED
    241, // MEMORY_LIMIT_EXCEEDED
    307, // TOO_MANY_BYTES
    396, // TOO_MANY_ROWS_OR_BYTES
];

/// The user's name or password is wrong.
pub(super) const WRONG_ACCOUNT: &[u32] = &[
    192, // UNKNOWN_USER
    194, // REQUIRED_PASSWORD
    516, // AUTHENTICATION_FAILED
];

/// A grant, a setting or a table's structure does not suit the request.
const ABOUT_REQUEST: &[u32] = &[
    115, // UNKNOWN_SETTING
    122, // INCOMPATIBLE_COLUMNS
    452, // SETTING_CONSTRAINT_VIOLATION
    497, // ACCESS_DENIED
    511, // UNKNOWN_ROLE
    512, // SET_NON_GRANTED_ROLE
];

/// The transient errors that a failed conversion or mutation can cause too.
const MAY_QUOTE_ROWS: &[u32] = &[
    32,  // ATTEMPT_TO_READ_AFTER_EOF
    33,  // CANNOT_READ_ALL_DATA
    341, // UNFINISHED
];

pub(crate) fn has_code(error: &Error, codes: &[u32]) -> bool {
    error.code().is_some_and(|code| codes.contains(&code))
}

/// Whether the fault may be one server's alone, so that another replica could carry the request out.
pub(super) fn is_one_servers_fault(error: &Error) -> bool {
    is_unreachable(error) || has_code(error, SCHEMA_NOT_THERE) || has_code(error, REPLICA_NOT_READY)
}

/// Whether no server has answered.
pub(super) fn is_unreachable(error: &Error) -> bool {
    error.is_transient() && error.code().is_none()
}

/// Whether a change is done on every running replica, and the server complains only of the stopped replicas.
pub(super) fn is_for_stopped_replicas(error: &Error) -> bool {
    error.code() == Some(UNFINISHED) && error.to_string().contains("replicas are inactive")
}

pub(crate) fn classify(error: ClientError) -> Error {
    let kind = match &error {
        ClientError::BadResponse(answer) => return server_error(answer).unwrap_or_else(not_clickhouse),
        ClientError::InvalidParams(_) | ClientError::Unsupported(_) | ClientError::Compression(_) => {
            ErrorKind::Rejected
        }
        _ => ErrorKind::Unavailable,
    };
    // The client's message names only the first cause in the chain, and the last cause says the most.
    let message = match successors(error.source(), |&cause| cause.source()).skip(1).last() {
        Some(cause) => format!("the request to ClickHouse failed: {error}: {cause}"),
        None => format!("the request to ClickHouse failed: {error}"),
    };
    Error::new(kind, message).with_source(error)
}

/// The error for a reply that did not come from ClickHouse. The official client hides the reply's HTTP status, so a
/// brief outage cannot be told from a refusal. The text is not shown, as it may repeat the request's password.
pub(crate) fn not_clickhouse() -> Error {
    let message = "the reply is not ClickHouse's, which is treated as a temporary fault. If the fault lasts, check \
                   that the client's URL is the server's HTTP interface, and look in the log of any proxy for a \
                   failed login or a limit on a request's size";
    Error::new(ErrorKind::Unavailable, message)
}

/// The error that ClickHouse gave, if the reply has one. A proxy may have put text of its own around it.
pub(crate) fn server_error(reply: &str) -> Option<Error> {
    let (code, text) = reply.match_indices(CODE).find_map(|(at, _)| {
        let (text, after_label) = (&reply[at..], &reply[at + CODE.len()..]);
        let (code, rest) = after_label.split_at(after_label.bytes().take_while(u8::is_ascii_digit).count());
        // The client gives the code alone if the body is unreadable. A proxy's page may have a "Code" of its own.
        let is_servers = at == 0 && rest.is_empty()
            || AFTER_CODE.iter().any(|mark| rest.lines().take(1).any(|line| line.contains(mark)));
        is_servers.then_some((code.parse().ok()?, text))
    })?;
    let mut message = match end_of_message(text) {
        Some(end) => format!("ClickHouse answered: {:.2000}", &text[..end]),
        None => format!("ClickHouse answered with the error code {code}"),
    };
    if WRONG_ACCOUNT.contains(&code) {
        // Newer servers leave their version out before a login, so their own text is not shown.
        message += "\nThe user's name or password is wrong.";
    }
    if WRONG_ACCOUNT.contains(&code) || code == ACCESS_DENIED && text.contains(" default: ") {
        message += "\nThe client ignores credentials in its URL: give them to `with_user` and `with_password`.";
    }
    if code == REPLICA_ALREADY_EXISTS {
        message += "\nIf that server has lost its disk, run `SYSTEM DROP REPLICA` with its name on another replica.";
    }
    let is_transient = match code {
        // Temporary for a table, and permanent for an account that may only read.
        READONLY => !text.contains("in readonly mode"),
        // 24.8 says this to DDL while the database is locked, as while another writer creates the database.
        UNKNOWN_DATABASE => text.contains("is currently dropped or renamed"),
        _ => TRANSIENT.contains(&code),
    };
    let kind = if is_transient { ErrorKind::Unavailable } else { ErrorKind::Rejected };
    Some(Error::new(kind, message).with_code(Some(code)))
}

/// For a statement that reads or writes rows. A constraint, a failed conversion or a materialized view of the user's
/// can quote those rows, so the server's text stays only for the errors that are about the server or the schema.
pub(super) fn without_rows(error: Error) -> Error {
    let about_server = [TRANSIENT, RACE, SCHEMA_NOT_THERE, MISSING_OBJECT, TOO_LARGE, WRONG_ACCOUNT, ABOUT_REQUEST];
    let is_safe = about_server.iter().any(|codes| has_code(&error, codes)) && !has_code(&error, MAY_QUOTE_ROWS);
    let Some(code) = error.code().filter(|_| !is_safe && !is_for_stopped_replicas(&error)) else { return error };
    let text = error.to_string();
    // The server ends its message with the code's name, and starts it with the name of any constraint.
    let name = text.strip_suffix(')').and_then(|text| text.rsplit_once(" (")).map(|(_, name)| name);
    let name = name.filter(|name| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_'));
    let constraint =
        text.split_once("Exception: ").and_then(|(_, rest)| rest.strip_prefix("Constraint `")?.split_once('`'));
    let message = format!(
        "ClickHouse answered with the error code {code}{}{}. Its message may quote a row, so it is left out: see the \
         server's log, or `system.query_log`",
        name.map(|name| format!(" ({name})")).unwrap_or_default(),
        constraint.map(|(name, _)| format!(", for the constraint `{name}`")).unwrap_or_default(),
    );
    Error::new(error.kind(), message).with_code(Some(code))
}

/// The server follows its message with its version, as in ` (version 24.8.4.1`. Text after that, or text without
/// that end, may be a proxy's, and may repeat the request's password.
fn end_of_message(text: &str) -> Option<usize> {
    let is_version =
        |rest: &str| rest.chars().take_while(|c| matches!(c, '0'..='9' | '.')).filter(|c| *c == '.').count() == 3;
    text.match_indices(" (version ").find(|(at, label)| is_version(&text[at + label.len()..])).map(|(at, _)| at)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classified(answer: &str) -> Error {
        classify(ClientError::BadResponse(answer.to_owned()))
    }

    #[test]
    fn the_servers_code_decides_whether_to_retry() {
        let cases = [
            ("Code: 252. DB::Exception: Too many parts", true, Some(252)),
            ("Code: 198. DB::NetException: Not found address of host", true, Some(198)),
            ("Code: 201. DB::Exception: Quota for user `app` for 3600s has been exceeded", true, Some(201)),
            ("Code: 60", false, Some(60)),
            ("Code: 81. DB::Exception: Database a does not exist", false, Some(81)),
            ("Code: 164. DB::Exception: Cannot execute query in readonly mode", false, Some(164)),
            ("<html>Error Code: 503</html>", true, None),
            ("404 Not Found", true, None),
            ("std::exception. Code: 1001, type: std::filesystem_error, e.what() = denied", false, Some(1001)),
            ("Poco::Exception. Code: 1000, e.code() = 104, Connection reset by peer", true, Some(1000)),
            ("Code: 999. Coordination::Exception: Session expired", true, Some(999)),
            ("<html><title>403 Forbidden</title></html>", true, None),
            ("Status Code: 500\nCode: 60. DB::Exception: No table", false, Some(60)),
        ];
        for (text, is_transient, code) in cases {
            assert_eq!((classified(text).is_transient(), classified(text).code()), (is_transient, code), "{text}");
        }
    }

    #[test]
    fn only_the_servers_own_words_are_shown() {
        for (page, shown) in [
            ("key hunter2\nCode: 60. DB::Exception: No table. (version 26.1.1.1) key hunter2", "No table."),
            ("Code: 60. DB::Exception: No table.\nX-ClickHouse-Key: hunter2\nFailed. (E502) (version 1.25)", "code 60"),
            (r#"{"error":"Code: 60. DB::Exception: No tab","headers":{"x-clickhouse-key":"hunter2"}}"#, "code 60"),
        ] {
            let message = classified(page).to_string();
            assert!(message.ends_with(shown) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn no_name_cuts_the_servers_message_short() {
        let message = "Code: 60. DB::Exception: No table authorization_state or `x-clickhouse- (version 2)`.\n\
                       Maybe you meant another. (UNKNOWN_TABLE)";
        let error = classified(&format!("{message} (version 24.8.4.1 (official build))"));
        assert_eq!(error.to_string(), format!("ClickHouse answered: {message}"));
    }
}
