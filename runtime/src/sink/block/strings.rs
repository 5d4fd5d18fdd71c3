//! Strings, lengths and columns' headers in the `Native` format.

/// Writes a column's name and type. The server builds the dictionary of a `LowCardinality` column itself.
pub(super) fn write_column_header(out: &mut Vec<u8>, name: &str, ty: &str) {
    write_string(out, name);
    let ty = ty.replace("LowCardinality(String)", "String");
    write_string(out, ty.replace("LowCardinality(Nullable(String))", "Nullable(String)"));
}

#[inline]
pub(super) fn write_string(out: &mut Vec<u8>, text: impl AsRef<[u8]>) {
    match text.as_ref() {
        [] => out.push(0),
        text => {
            write_length(out, text.len());
            out.extend_from_slice(text);
        }
    }
}

/// Writes a length as LEB128.
#[inline]
pub(super) fn write_length(out: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}
