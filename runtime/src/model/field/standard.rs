//! The types of the standard library and of `serde_json`.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, LinkedList, VecDeque};
use std::marker::PhantomData;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::num::{NonZero, Saturating, Wrapping};
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, RwLock};
use std::time::{Duration, SystemTime};

use super::traits::{Collection, Members, SinkField, Unscaled, plain, timestamp};
use crate::model::shape::{Form, Member, Shape};
use crate::model::ty::{Container, Scalar};

impl_leaf_types!(plain(Scalar::Bool) => bool);
impl_leaf_types!(plain(Scalar::Int8) => i8, NonZero<i8>);
impl_leaf_types!(plain(Scalar::Int16) => i16, NonZero<i16>);
impl_leaf_types!(plain(Scalar::Int32) => i32, NonZero<i32>);
impl_leaf_types!(plain(Scalar::Int64) => i64, NonZero<i64>, isize, NonZero<isize>);
impl_leaf_types!(plain(Scalar::Int128) => i128, NonZero<i128>);
impl_leaf_types!(plain(Scalar::UInt8) => u8, NonZero<u8>);
impl_leaf_types!(plain(Scalar::UInt16) => u16, NonZero<u16>);
impl_leaf_types!(plain(Scalar::UInt32) => u32, NonZero<u32>);
impl_leaf_types!(plain(Scalar::UInt64) => u64, NonZero<u64>, usize, NonZero<usize>);
impl_leaf_types!(plain(Scalar::UInt128) => u128, NonZero<u128>);
impl_leaf_types!(plain(Scalar::Float32) => f32);
impl_leaf_types!(plain(Scalar::Float64) => f64);
impl_leaf_types!(plain(Scalar::String) => String, str, char, Path, PathBuf);
impl_leaf_types!(plain(Scalar::String) => IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6);
impl_leaf_types!(timestamp(Form::SystemTime) => SystemTime);

// The column is a `String`, because a string keeps every digit of both an integer and a float.
impl_leaf_types!(Shape::scalar(Scalar::String, Form::Number) => serde_json::Number);

impl_collections!(Container::Array =>
    {T} Vec<T>, {T} VecDeque<T>, {T} LinkedList<T>, {T} BinaryHeap<T>, {T} [T], {T, const N: usize} [T; N],
    {T} BTreeSet<T>, {T, S} HashSet<T, S>,
);
impl_collections!(Container::Map => {K, T} BTreeMap<K, T>, {K, T, S} HashMap<K, T, S>);
impl_leaf_types!(Shape::OPAQUE =>
    serde_json::Value, serde_json::value::RawValue, {K, V} serde_json::Map<K, V>, {T: ?Sized} PhantomData<T>, (),
    {T} Range<T>, {T} RangeInclusive<T>, {T, E} Result<T, E>,
);

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl_leaf_types!(Shape::OPAQUE => {$first, $($rest),*} ($first, $($rest),*));
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P);

// The five common wrappers lack `do_not_recommend`, so that an error names the type inside the wrapper. The compiler
// then lists the five as a hint. With fewer, it would quote their source, which is longer.
impl_wrapper_types!(nullable: true, #[automatically_derived] => {Sized} Option<T>);
impl_wrapper_types!(nullable: false, #[automatically_derived] =>
    {?Sized} &T, {?Sized} Box<T>, {?Sized} Rc<T>, {?Sized} Arc<T>,
);
impl_wrapper_types!(nullable: false, #[diagnostic::do_not_recommend] =>
    {?Sized} &mut T, {?Sized + ToOwned} Cow<'_, T>,
    {?Sized} Cell<T>, {?Sized} RefCell<T>, {?Sized} Mutex<T>, {?Sized} RwLock<T>,
    {Sized} Wrapping<T>, {Sized} Saturating<T>, {Sized} Reverse<T>,
);

#[diagnostic::do_not_recommend]
impl SinkField for Duration {
    const SHAPE: Shape = Shape::STRUCT;
}

#[diagnostic::do_not_recommend]
impl<const VARIANTS: bool> Members<VARIANTS> for Duration {
    const NESTED: (Shape, &'static [Member]) =
        (Shape::STRUCT, &[Member::new("secs", u64::SHAPE), Member::new("nanos", u32::SHAPE)]);
}
