//! The bytes of a result, without any error message that the server has put after them.

use bytes::{Buf, BytesMut};
use clickhouse::query::{BytesCursor, Query};

use crate::error::{Error, ErrorKind, Result};
use crate::sink::server::failure::{classify, server_error};

/// A server that fails in mid-stream appends its message, which could pass for rows. So this many bytes are not read
/// before more bytes or the end have come.
const HELD_BACK: usize = 64 << 10;

const MESSAGE_STARTS: [&str; 5] =
    ["Code: ", "std::exception. Code: ", "Poco::Exception. Code: ", "__exception__", "\r\n__exception__"];

pub(super) struct Reply {
    /// `None` at the end.
    cursor: Option<BytesCursor>,
    unread: BytesMut,
}

impl Reply {
    pub(super) fn of(query: Query) -> Result<Self> {
        let cursor = query.fetch_bytes("RowBinaryWithNamesAndTypes").map_err(classify)?;
        Ok(Self { cursor: Some(cursor), unread: BytesMut::new() })
    }

    /// The unread bytes that are sure to be part of the result.
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        let held_back = if self.cursor.is_some() { HELD_BACK } else { 0 };
        &self.unread[..self.unread.len().saturating_sub(held_back)]
    }

    #[inline]
    pub(super) fn advance(&mut self, count: usize) {
        self.unread.advance(count);
    }

    /// Waits until there are more than twice as many [`bytes`](Self::bytes), so that a long row is not parsed again for
    /// each chunk. Returns `false` if the reply had ended before.
    pub(super) async fn receive(&mut self) -> Result<bool> {
        let (wanted, was_open) = (self.bytes().len() * 2 + HELD_BACK, self.cursor.is_some());
        while let Some(cursor) = self.cursor.as_mut().filter(|_| self.unread.len() <= wanted) {
            match cursor.next().await {
                Ok(Some(chunk)) => self.unread.extend_from_slice(&chunk),
                Ok(None) => self.cursor = None,
                Err(error) => return Err(self.appended_error().unwrap_or_else(|| classify(error))),
            }
        }
        Ok(was_open)
    }

    /// The error, if the server's message stands where the next row would start. Older servers end such a reply as if
    /// all were well.
    #[inline]
    pub(super) fn error_in_place_of_row(&self) -> Option<Error> {
        let is_message = MESSAGE_STARTS.iter().any(|start| self.unread.starts_with(start.as_bytes()));
        is_message.then(|| server_error(&String::from_utf8_lossy(&self.unread[..self.unread.len().min(HELD_BACK)])))?
    }

    /// The error for a reply that ends inside a row.
    pub(super) fn cut_short(&self) -> Error {
        self.appended_error().unwrap_or_else(|| Error::new(ErrorKind::Unavailable, "the result ends inside a row"))
    }

    fn appended_error(&self) -> Option<Error> {
        let tail = String::from_utf8_lossy(&self.unread[self.unread.len().saturating_sub(HELD_BACK)..]);
        // A row may quote an earlier error, and the message may quote any text.
        let mut starts = tail.find("__exception__").into_iter().chain(tail.rmatch_indices("Code: ").map(|(at, _)| at));
        starts.find_map(|start| server_error(&tail[start..]))
    }
}
