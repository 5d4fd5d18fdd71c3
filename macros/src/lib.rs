//! The derives of [`clickhouse-sink`](https://docs.rs/clickhouse-sink), which re-exports and documents
//! them.
//!
//! They read a type as serde does and emit a description of it. The runtime decides which type gives which
//! column, and writes all SQL.

mod attr;
mod declared;
mod default;
mod event;
mod expand;
mod generics;
mod member;
mod model;
mod system_columns;
mod valid;

use proc_macro::TokenStream;
use serde_derive_internals::{Ctxt, replace_receiver};
use syn::{DeriveInput, parse_macro_input};

use crate::attr::Attrs;
use crate::model::{Derive, Input};

#[expect(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_derive(ClickHouseSink, attributes(sink, serde))]
pub fn derive_click_house_sink(input: TokenStream) -> TokenStream {
    derive(parse_macro_input!(input), Derive::State).into()
}

#[expect(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_derive(SinkField, attributes(sink, serde))]
pub fn derive_sink_field(input: TokenStream) -> TokenStream {
    derive(parse_macro_input!(input), Derive::Field).into()
}

#[expect(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_derive(SinkEvent, attributes(sink, serde))]
pub fn derive_sink_event(input: TokenStream) -> TokenStream {
    derive(parse_macro_input!(input), Derive::Event).into()
}

fn derive(mut item: DeriveInput, derive: Derive) -> proc_macro2::TokenStream {
    replace_receiver(&mut item);
    let cx = Ctxt::new();
    let attrs = Attrs::parse(&cx, &item.attrs);
    let mut input = Input::read(&cx, &item, &attrs, derive);
    declared::apply(&cx, &mut input);
    valid::check(&cx, &input);
    match cx.check() {
        Ok(()) => expand::expand(&input),
        Err(errors) => expand::fallback(&input, &errors),
    }
}
