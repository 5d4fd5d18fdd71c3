//! Keeps users' text as text, in YAML and in the Jinja that dbt renders each string with.

/// A YAML string that Jinja renders as this text.
pub(super) fn quoted(text: &str) -> String {
    let mut yaml = String::from('"');
    for c in text.chars() {
        match c {
            // Each of Jinja's marks starts with this brace.
            '{' => yaml += "{{ '{' }}",
            '"' | '\\' => yaml.extend(['\\', c]),
            '\n' => yaml += "\\n",
            _ if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}') => {
                yaml += &format!("\\u{:04x}", u32::from(c));
            }
            _ => yaml.push(c),
        }
    }
    yaml + "\""
}
