//! How generated code gets a field's `#[serde(default)]` as JSON.
//!
//! A method of a probe resolves to the inherent method if the type has the trait that the method needs, and otherwise
//! to the method of [`Unimplemented`].

use std::marker::PhantomData;

use serde::Serialize;
use serde_json::Value;

use super::secret::{AnySerializer, WithholdSecrets};
use super::writer;
use crate::model::omit::Omit;

/// Gives `T::default()`, if `T` implements `Default`.
pub struct DefaultProbe<T: ?Sized>(PhantomData<T>);

/// Gives a value's JSON, if its type implements `Serialize`.
pub struct JsonProbe<'a, T: ?Sized>(pub &'a T);

impl<T: Default> DefaultProbe<T> {
    /// The default.
    pub fn value() -> Option<Box<T>> {
        Some(Box::default())
    }
}

impl<T: Serialize + ?Sized> JsonProbe<'_, T> {
    /// The JSON, as a commit would write it.
    pub fn json(self) -> Option<String> {
        let mut json = Vec::new();
        writer::write(&mut json, self.0, Omit::NOTHING, None).ok()?;
        String::from_utf8(json).ok()
    }
}

/// The answers of the probes for a type that lacks the trait.
pub trait Unimplemented<T: ?Sized>: Sized {
    /// `None`
    fn value() -> Option<Box<T>> {
        None
    }

    /// `None`
    fn json(self) -> Option<String> {
        None
    }
}

impl<T: ?Sized> Unimplemented<T> for DefaultProbe<T> {}
impl<T: ?Sized> Unimplemented<T> for JsonProbe<'_, T> {}

/// The JSON of a default that a function serializes.
pub fn default_json(serialize: impl FnOnce(AnySerializer) -> serde_json::Result<Value>) -> Option<String> {
    let _withhold = WithholdSecrets::start();
    JsonProbe(&serialize(AnySerializer {}).ok()?).json()
}
