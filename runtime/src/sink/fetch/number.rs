//! Integers of up to 256 bits, as little-endian bytes.

use clickhouse::types::{Int256, UInt256};

/// The integer, if an `i128` holds it.
#[inline]
pub(super) fn narrow(bytes: &[u8], is_signed: bool) -> Option<i128> {
    let is_negative = is_negative(bytes, is_signed);
    let is_fill = |&byte: &u8| byte == if is_negative { 0xff } else { 0 };
    Some(i128::from_le_bytes(widen(bytes, is_negative)))
        .filter(|number| (*number < 0) == is_negative && bytes.iter().skip(16).all(is_fill))
}

fn is_negative(bytes: &[u8], is_signed: bool) -> bool {
    is_signed && bytes.last().is_some_and(|last| *last >= 0x80)
}

/// The integer's digits, with a point before the last `scale` of them.
pub(super) fn decimal(bytes: &[u8], is_signed: bool, scale: u8) -> String {
    let is_negative = is_negative(bytes, is_signed);
    let digits = narrow(bytes, is_signed)
        .map_or_else(|| magnitude(bytes, is_negative), |number| number.unsigned_abs().to_string());
    let mut text = format!("{}{digits:0>width$}", if is_negative { "-" } else { "" }, width = usize::from(scale) + 1);
    if scale > 0 {
        text.insert(text.len() - usize::from(scale), '.');
        // A `rust_decimal::Decimal` has room for 28 digits, which the zeros at the end must not take.
        if text.len() > 28 {
            text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
        }
    }
    text
}

/// The digits of a wide integer, without its sign.
fn magnitude(bytes: &[u8], is_negative: bool) -> String {
    match is_negative {
        true => Int256::from_le_bytes(widen(bytes, true)).to_string().split_off(1),
        false => UInt256::from_le_bytes(widen(bytes, false)).to_string(),
    }
}

/// The lowest `N` bytes of the same integer.
#[inline]
fn widen<const N: usize>(bytes: &[u8], is_negative: bool) -> [u8; N] {
    let (mut all, len) = ([if is_negative { 0xff } else { 0 }; N], bytes.len().min(N));
    all[..len].copy_from_slice(&bytes[..len]);
    all
}
