//! The macro that gives a column to a type which cannot have the derive.

/// Says once what serde writes for a type of your crate that cannot derive [`SinkField`](macro@crate::SinkField),
/// because another macro defines the type. Each field of that type is then read as with `#[sink(as = ..)]`.
///
/// ```
/// # macro_rules! define_id { ($name:ident) => { #[derive(serde::Serialize)] struct $name(String); } }
/// define_id!(OrderId);
/// define_id!(CustomerId);
/// clickhouse_sink::sink_field!(OrderId as String, CustomerId as String);
///
/// #[derive(serde::Serialize, clickhouse_sink::ClickHouseSink)]
/// #[sink(context = "sales", aggregate = "order")]
/// struct Order {
///     customer: CustomerId,
///     replaces: Option<OrderId>,
/// }
/// ```
///
/// Rust allows this only in the type's own crate. For another crate's type, put `#[sink(types(Id = String))]` on the
/// struct or enum that has such fields.
#[macro_export]
macro_rules! sink_field {
    (@members $variants:literal, $ty:ty, $written:ty) => {
        impl $crate::__private::Members<$variants> for $ty {
            const NESTED: ($crate::__private::Shape, &'static [$crate::__private::Member]) = {
                let (shape, members) = <$written as $crate::__private::Members<$variants>>::NESTED;
                (shape.declared(), members)
            };
        }
    };
    ($($ty:ty as $written:ty),+ $(,)?) => {$(
        impl $crate::SinkField for $ty {
            const SHAPE: $crate::__private::Shape = <$written as $crate::SinkField>::SHAPE.declared();
        }

        $crate::sink_field!(@members false, $ty, $written);
        $crate::sink_field!(@members true, $ty, $written);
    )+};
}
