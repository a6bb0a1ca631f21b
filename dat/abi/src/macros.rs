//! How C enums and structs are declared.

/// Declares a C enum as an integer type with constants. `#[names(TABLE)]` adds a table of their names.
///
/// A 64-bit mask, which C cannot make an enum, gives its type after a colon.
#[doc(hidden)]
#[macro_export]
macro_rules! c_enum {
    ($(#[doc = $doc:literal])* pub enum $name:ident: $repr:ty { $($constant:ident = $value:expr,)* }) => {
        $(#[doc = $doc])*
        pub type $name = $repr;
        $(
            #[doc = concat!("A value of [`", stringify!($name), "`].")]
            pub const $constant: $name = $value;
        )*
    };
    ($(#[doc = $doc:literal])* pub enum $name:ident $body:tt) => {
        $crate::c_enum! { $(#[doc = $doc])* pub enum $name: u32 $body }
    };
    (
        $(#[doc = $doc:literal])* #[names($table:ident)]
        pub enum $name:ident { $($constant:ident = $value:expr,)* }
    ) => {
        $crate::c_enum! { $(#[doc = $doc])* pub enum $name: u32 { $($constant = $value,)* } }
        #[doc = concat!("The names of the values of [`", stringify!($name), "`].")]
        pub const $table: $crate::names::Table =
            $crate::names::Table(&[$(($constant, concat!(stringify!($constant), "\0"))),*]);
    };
}

/// Declares a C struct or union, for which all zeros must be a valid value.
#[doc(hidden)]
#[macro_export]
macro_rules! c_struct {
    ($(#[doc = $doc:literal])* pub $kind:ident $name:ident $body:tt) => {
        $(#[doc = $doc])*
        #[repr(C)]
        #[derive(Clone, Copy)]
        #[allow(missing_docs, reason = "the fields have the names that DAT gives them")]
        pub $kind $name $body

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: the fields are integers, raw pointers and optional function pointers.
                unsafe { std::mem::zeroed() }
            }
        }
    };
}
