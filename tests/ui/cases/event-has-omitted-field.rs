use clickhouse_sink::{ClickHouseSink, SinkEvent};
use serde::Serialize;

#[derive(Serialize, SinkEvent)]
#[serde(rename_all_fields = "camelCase")]
enum Event {
    Registered {
        #[serde(serialize_with = "clickhouse_sink::secret")]
        password_hash: String,
    },
    PasswordChanged {
        password_hash: String,
    },
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "shop", aggregate = "user", events = Event)]
struct User {
    #[sink(omit)]
    password_hash: String,
}

#[derive(Serialize, SinkEvent)]
struct Undecided {
    #[serde(serialize_with = "clickhouse_sink::secret")]
    #[sink(not_secret)]
    pin: String,
}

fn main() {}
