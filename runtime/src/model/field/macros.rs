//! Macros that implement the field traits for many types at once. A type's generic parameters go in braces before the
//! type.
//!
//! `do_not_recommend` keeps the compiler from listing these types under each error.

/// Implements the traits for types that all have one shape, and have no members.
macro_rules! impl_leaf_types {
    ($shape:expr => $($({$($generics:tt)*})? $ty:ty),+ $(,)?) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($($generics)*)?> SinkField for $ty {
            const SHAPE: Shape = $shape;
        }

        #[diagnostic::do_not_recommend]
        impl<const VARIANTS: bool, $($($generics)*)?> Members<VARIANTS> for $ty {
            const NESTED: (Shape, &'static [Member]) = ($shape, &[]);
        }
    )+};
}

/// Implements the traits for collections of `T`, which have no column unless an attribute asks for a column.
macro_rules! impl_collections {
    ($container:expr => $({$($generics:tt)*} $ty:ty),+ $(,)?) => {$(
        impl_leaf_types!(Shape::OPAQUE => {$($generics)*} $ty);

        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Collection for $ty {
            type Element = T;
            const CONTAINER: Container = $container;
        }
    )+};
}

/// Implements the traits for types that serde writes as the `T` inside them. If `nullable`, serde may write `null`.
macro_rules! impl_wrapper_types {
    (nullable: $nullable:literal, #$hint:tt => $({$($bounds:tt)*} $ty:ty),+ $(,)?) => {$(
        #$hint
        impl<T: SinkField + $($bounds)*> SinkField for $ty {
            const SHAPE: Shape = T::SHAPE.nullable_if($nullable);
        }

        #$hint
        impl<const VARIANTS: bool, T: Members<VARIANTS> + $($bounds)*> Members<VARIANTS> for $ty {
            const NESTED: (Shape, &'static [Member]) = (T::NESTED.0.nullable_if($nullable), T::NESTED.1);
        }

        #[diagnostic::do_not_recommend]
        impl<T: Unscaled + $($bounds)*> Unscaled for $ty {
            const SHAPE: Shape = T::SHAPE.nullable_if($nullable);
        }

        #[diagnostic::do_not_recommend]
        impl<T: Collection + $($bounds)*> Collection for $ty {
            type Element = T::Element;
            const CONTAINER: Container = T::CONTAINER;
            const OPTIONAL: bool = $nullable || T::OPTIONAL;
        }
    )+};
}
