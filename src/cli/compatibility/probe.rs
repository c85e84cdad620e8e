//! Finds out what JSON a type reads, from its `Deserialize` alone, with no sample value.
//! Each attempt leads the type down one path and fails there, noting what the type asked for.

use std::cell::Cell;
use std::iter::once;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};

type Name = &'static str;

/// The kind of value that a type asks its deserializer for.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Scalar(Name),
    Optional,
    List,
    Map,
    Struct(Name, &'static [Name]),
    Enum(Name, &'static [Name]),
    /// The content of a unit variant.
    Nothing,
}

/// The JSON structure of a type, as a tree.
pub struct Shape {
    pub kind: Kind,
    /// The shape of each field or variant, or of the element of an option, a list or a map.
    pub inner: Vec<Shape>,
}

pub fn shape_of<T: DeserializeOwned>() -> Shape {
    shape_at::<T>(&[])
}

fn shape_at<T: DeserializeOwned>(path: &[usize]) -> Shape {
    let found = Cell::new(None);
    let error = T::deserialize(Probe { path, found: &found }).err();
    let kind = found.get().unwrap_or_else(|| panic!("{path:?} leads nowhere: {error:?}"));
    let count = match kind {
        Kind::Scalar(_) | Kind::Nothing => 0,
        Kind::Optional | Kind::List | Kind::Map => 1,
        Kind::Struct(_, names) | Kind::Enum(_, names) => names.len(),
    };
    Shape { kind, inner: (0..count).map(|index| shape_at::<T>(&[path, &[index]].concat())).collect() }
}

/// A deserializer that follows `path`, a list of child indices, and records the kind that it finds there.
#[derive(Clone, Copy)]
struct Probe<'a> {
    path: &'a [usize],
    found: &'a Cell<Option<Kind>>,
}

impl Probe<'_> {
    fn stop(self, kind: Kind) -> Error {
        self.found.set(Some(kind));
        de::Error::custom("found")
    }

    fn descend(self, kind: Kind) -> Result<(usize, Self), Error> {
        let (index, path) = self.path.split_first().ok_or_else(|| self.stop(kind))?;
        Ok((*index, Self { path, ..self }))
    }
}

macro_rules! scalars {
    ($($name:literal: $($method:ident)*;)*) => {
        $($(fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            Err(self.stop(Kind::Scalar($name)))
        })*)*
    };
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    scalars! {
        "anything": deserialize_any deserialize_ignored_any;
        "boolean": deserialize_bool;
        "string": deserialize_str deserialize_string deserialize_char deserialize_identifier;
        "number": deserialize_f32 deserialize_f64 deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64;
        "number": deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64;
    }

    serde::forward_to_deserialize_any!(bytes byte_buf unit unit_struct tuple_struct);

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, _: V) -> Result<V::Value, Error> {
        Err(self.stop(Kind::Scalar("tuple")))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: Name, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self.descend(Kind::Optional)?.1)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(once(self.descend(Kind::List)?.1)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(once((Key, self.descend(Kind::Map)?.1))))
    }

    fn deserialize_struct<V>(self, name: Name, fields: &'static [Name], visitor: V) -> Result<V::Value, Error>
    where
        V: Visitor<'de>,
    {
        let (index, probe) = self.descend(Kind::Struct(name, fields))?;
        visitor.visit_map(MapDeserializer::new(once((fields[index], probe))))
    }

    fn deserialize_enum<V>(self, name: Name, variants: &'static [Name], visitor: V) -> Result<V::Value, Error>
    where
        V: Visitor<'de>,
    {
        let (index, probe) = self.descend(Kind::Enum(name, variants))?;
        visitor.visit_enum(Variant(variants[index], probe))
    }
}

impl IntoDeserializer<'_, Error> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// A map's key, which will do as a name, a number or an ID.
struct Key;

impl<'de> Deserializer<'de> for Key {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str("1")
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u32(1)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for Key {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Variant<'a>(Name, Probe<'a>);

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        seed.deserialize(self.0.into_deserializer()).map(|name| (name, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Err(self.1.stop(Kind::Nothing))
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.1)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.1.deserialize_tuple(length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &'static [Name], visitor: V) -> Result<V::Value, Error> {
        self.1.deserialize_struct(self.0, fields, visitor)
    }
}
