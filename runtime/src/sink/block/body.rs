//! The bytes of an insert, and how they reach the client.

use bytes::Bytes;
use clickhouse::insert_formatted::{CompressedData, InsertFormatted};
use clickhouse::{Client, Compression};

/// A body is sent in pieces, so that the server reads one while the client compresses the next.
const PIECE_BYTES: usize = 256 << 10;

/// A larger body is not compressed ahead, as that takes its size in memory once more.
const MAX_AHEAD_BYTES: usize = 12 << 20;

pub(crate) enum Body {
    Plain(Bytes),
    Compressed(Vec<CompressedData>),
}

impl Body {
    /// Does now what a client with LZ4 would do while the server waits. The request has the same bytes.
    pub(crate) fn compress(self) -> Self {
        let bytes = match &self {
            Self::Plain(bytes) if bytes.len() <= MAX_AHEAD_BYTES => bytes,
            _ => return self,
        };
        let pieces = bytes.chunks(PIECE_BYTES).map(|piece| CompressedData::new(piece, Compression::Lz4));
        // If this fails, so does the client's own attempt, which is reported.
        pieces.collect::<Result<_, _>>().map_or(self, Self::Compressed)
    }

    pub(crate) async fn send(self, mut request: InsertFormatted) -> clickhouse::error::Result<()> {
        match self {
            Self::Plain(bytes) => {
                for piece in bytes.chunks(PIECE_BYTES) {
                    request.send(bytes.slice_ref(piece)).await?;
                }
            }
            Self::Compressed(pieces) => {
                for piece in pieces {
                    request.send_compressed(piece).await?;
                }
            }
        }
        request.end().await
    }
}

/// The client shows its compression only in its `Debug` text. If a later version does not, this is false, and
/// the client compresses each body itself.
pub(crate) fn uses_lz4(client: &Client) -> bool {
    // The database's name is the only text of the user's that comes earlier.
    let text = format!("{:?}", client.clone().with_database(""));
    text.split_once("compression: ").is_some_and(|(_, rest)| rest.starts_with("Lz4,"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clients_compression_is_found_whatever_text_it_holds() {
        for text in ["compression: Lz4,", "compression: None,"] {
            let client = Client::default().with_url(format!("http://a/{text}")).with_database(text).with_user(text);
            let client = client.with_roles([text]).with_setting(text, text).with_header(text, text);
            assert!(uses_lz4(&client.clone().with_compression(Compression::Lz4)));
            assert!(!uses_lz4(&client.with_compression(Compression::None)));
        }
    }
}
