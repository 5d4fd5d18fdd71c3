//! A small SQL lexer: just enough to parse what `system.tables` prints, and the name of a type.

use std::iter::Peekable;
use std::str::Chars;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Token {
    /// A keyword, a number or a bare identifier.
    Word(String),
    /// An identifier in quotes.
    Quoted(String),
    Literal(String),
    Punct(char),
}

impl Token {
    pub(crate) fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word == keyword)
    }

    /// How the token changes the depth of parentheses: 1, -1 or 0.
    pub(crate) fn nesting(&self) -> i32 {
        i32::from(*self == Self::Punct('(')) - i32::from(*self == Self::Punct(')'))
    }
}

pub(crate) fn tokenize(sql: &str) -> Vec<Token> {
    let is_word = |c: &char| c.is_alphanumeric() || *c == '_';
    let mut tokens = Vec::new();
    let mut chars = sql.chars().peekable();
    while let Some(first) = chars.next() {
        tokens.push(match first {
            '\'' => Token::Literal(unquote(&mut chars, first)),
            '`' | '"' => Token::Quoted(unquote(&mut chars, first)),
            _ if first.is_whitespace() => continue,
            _ if is_word(&first) => {
                Token::Word([first].into_iter().chain(std::iter::from_fn(|| chars.next_if(is_word))).collect())
            }
            _ => Token::Punct(first),
        });
    }
    tokens
}

/// The items between the commas that are outside all parentheses.
pub(crate) fn split_list(tokens: &[Token]) -> impl Iterator<Item = &[Token]> {
    let mut depth = 0;
    tokens.split(move |token| {
        depth += token.nesting();
        depth == 0 && *token == Token::Punct(',')
    })
}

/// Where this punctuation mark first stands outside quotes.
pub(crate) fn find_punct(sql: &str, mark: char) -> Option<usize> {
    // If the mark is inside quotes, the text up to the mark ends in a quoted token.
    let ends_in_mark = |at: &usize| tokenize(&sql[..=*at]).last() == Some(&Token::Punct(mark));
    sql.match_indices(mark).map(|(at, _)| at).find(ends_in_mark)
}

fn unquote(chars: &mut Peekable<Chars<'_>>, quote: char) -> String {
    let mut text = String::new();
    while let Some(next) = chars.next() {
        text.push(match next {
            '\\' => match chars.next().unwrap_or(next) {
                'x' => u8::from_str_radix(&chars.by_ref().take(2).collect::<String>(), 16).map_or(next, char::from),
                '0' => '\0',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            _ if next == quote && chars.next_if_eq(&quote).is_none() => break,
            _ => next,
        });
    }
    text
}

/// The tokens' text, without the details that servers spell differently: quotes, parentheses, separators, and
/// `tupleElement(t, 1)` for `t.1`.
pub(crate) fn normalize(tokens: &[Token]) -> Vec<String> {
    let text = |token: &Token| match token {
        Token::Punct('(' | ')' | ',' | '.') => None,
        _ if token.is("tupleElement") => None,
        Token::Word(text) | Token::Quoted(text) | Token::Literal(text) => Some(text.clone()),
        Token::Punct(punct) => Some(punct.to_string()),
    };
    tokens.iter().filter_map(text).collect()
}

pub(crate) fn same_sql(a: &str, b: &str) -> bool {
    normalize(&tokenize(a)) == normalize(&tokenize(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_is_ignored_and_meaning_is_not() {
        assert!(same_sql(r"SELECT tupleElement(e, 1) FROM `d\x60b`.t", r#"SELECT e.1 FROM "d`b"."t""#));
        assert!(!same_sql("SELECT a FROM t", "SELECT a FROM t WHERE b"));
        assert_eq!(tokenize("'it''s TO' TO"), [Token::Literal("it's TO".into()), Token::Word("TO".into())]);
    }
}
