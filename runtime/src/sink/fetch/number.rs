//! Integers of up to 256 bits, as little-endian bytes.

/// The integer, if an `i128` holds it.
#[inline]
pub(super) fn narrow(bytes: &[u8], is_signed: bool) -> Option<i128> {
    let fill = if is_negative(bytes, is_signed) { 0xff } else { 0 };
    let (low, high) = bytes.split_at(bytes.len().min(16));
    let mut all = [fill; 16];
    all[..low.len()].copy_from_slice(low);
    Some(i128::from_le_bytes(all))
        .filter(|number| (*number < 0) == (fill != 0) && high.iter().all(|&byte| byte == fill))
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
    // Lowest first. The magnitude of a negative number is its complement plus one.
    let mut digits = Vec::new();
    let mut multiply_and_add = |factor: u32, mut carry: u32| {
        for digit in &mut digits {
            carry += *digit * factor;
            (*digit, carry) = (carry % 10, carry / 10);
        }
        while carry > 0 {
            digits.push(carry % 10);
            carry /= 10;
        }
    };
    bytes.iter().rev().for_each(|&byte| multiply_and_add(256, u32::from(if is_negative { !byte } else { byte })));
    multiply_and_add(1, is_negative.into());
    digits.iter().rev().filter_map(|&digit| char::from_digit(digit, 10)).collect()
}
