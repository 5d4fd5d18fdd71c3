use clickhouse_sink::SinkField;
use serde::{Serialize, Serializer};

fn secret<S: Serializer>(_: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str("***")
}

#[derive(Serialize, SinkField)]
struct Masked {
    #[serde(serialize_with = "secret")]
    card: String,
}

#[derive(Serialize, SinkField)]
struct Renamed {
    #[serde(serialize_with = "clickhouse_sink::secret")]
    #[sink(rename = "pan")]
    card: String,
}

fn main() {}
