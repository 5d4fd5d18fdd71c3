//! Shorthands for the implementations. A type's generic parameters go in braces before it.

/// Types that share a shape and have no members.
macro_rules! leaves {
    ($shape:expr => $($({$($generics:tt)*})? $ty:ty),+ $(,)?) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($($generics)*)?> $crate::model::field::SinkField for $ty {
            const SHAPE: $crate::model::shape::Shape = $shape;
        }

        #[diagnostic::do_not_recommend]
        impl<const VARIANTS: bool, $($($generics)*)?> $crate::model::field::Members<VARIANTS> for $ty {
            const NESTED: ($crate::model::shape::Shape, &'static [$crate::model::shape::Member]) =
                ($shape, &[]);
        }
    )+};
}

/// Types that serde writes as the `T` inside them, or, if `nullable`, as `null`.
macro_rules! wrappers {
    (nullable: $nullable:literal => $({$($bounds:tt)*} $ty:ty),+ $(,)?) => {$(
        impl<T: $crate::model::field::SinkField + $($bounds)*> $crate::model::field::SinkField for $ty {
            const SHAPE: $crate::model::shape::Shape = T::SHAPE.nullable_if($nullable);
        }

        impl<const VARIANTS: bool, T> $crate::model::field::Members<VARIANTS> for $ty
        where
            T: $crate::model::field::Members<VARIANTS> + $($bounds)*,
        {
            const NESTED: ($crate::model::shape::Shape, &'static [$crate::model::shape::Member]) =
                (T::NESTED.0.nullable_if($nullable), T::NESTED.1);
        }

        #[diagnostic::do_not_recommend]
        impl<T: $crate::model::field::Unscaled + $($bounds)*> $crate::model::field::Unscaled for $ty {
            const SHAPE: $crate::model::shape::Shape = T::SHAPE.nullable_if($nullable);
        }
    )+};
}
