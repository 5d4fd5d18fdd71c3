//! Shorthands for the implementations. A type's generic parameters go in braces before it.

/// Types that share a shape and have no members.
macro_rules! impl_leaf_types {
    ($shape:expr => $($({$($generics:tt)*})? $ty:ty),+ $(,)?) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($($generics)*)?> $crate::model::field::traits::SinkField for $ty {
            const SHAPE: $crate::model::shape::Shape = $shape;
        }

        #[diagnostic::do_not_recommend]
        impl<const VARIANTS: bool, $($($generics)*)?> $crate::model::field::traits::Members<VARIANTS> for $ty {
            const NESTED: ($crate::model::shape::Shape, &'static [$crate::model::shape::Member]) =
                ($shape, &[]);
        }
    )+};
}

/// Types that serde writes as the `T` inside them, or, if `nullable`, as `null`.
macro_rules! impl_wrapper_types {
    (nullable: $nullable:literal => $({$($bounds:tt)*} $ty:ty),+ $(,)?) => {$(
        impl<T: $crate::model::field::traits::SinkField + $($bounds)*> $crate::model::field::traits::SinkField for $ty {
            const SHAPE: $crate::model::shape::Shape = T::SHAPE.nullable_if($nullable);
        }

        impl<const VARIANTS: bool, T> $crate::model::field::traits::Members<VARIANTS> for $ty
        where
            T: $crate::model::field::traits::Members<VARIANTS> + $($bounds)*,
        {
            const NESTED: ($crate::model::shape::Shape, &'static [$crate::model::shape::Member]) =
                (T::NESTED.0.nullable_if($nullable), T::NESTED.1);
        }

        #[diagnostic::do_not_recommend]
        impl<T: $crate::model::field::traits::Unscaled + $($bounds)*> $crate::model::field::traits::Unscaled for $ty {
            const SHAPE: $crate::model::shape::Shape = T::SHAPE.nullable_if($nullable);
        }
    )+};
}
