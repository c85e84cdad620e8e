//! Listing the fields and variants that serializing a value would write.

use serde::Serialize;
use serde::ser::{self, Serializer};

type Error = serde::de::value::Error;
type Done = Result<(), Error>;
type Name = &'static str;

/// Calls `seen` with the name of the type and the serialized name, for each field and variant at any depth.
pub fn scan(value: &impl Serialize, seen: &mut dyn FnMut(Name, Name)) {
    // A value that cannot be serialized cannot be stored either, and the store says so.
    value.serialize(Scan { owner: "", seen }).ok();
}

struct Scan<'a> {
    /// The struct or the variant whose fields come next.
    owner: Name,
    seen: &'a mut dyn FnMut(Name, Name),
}

impl Scan<'_> {
    fn descend(&mut self, value: &(impl Serialize + ?Sized)) -> Done {
        value.serialize(Scan { owner: "", seen: self.seen })
    }

    fn enter_variant(self, owner: Name, variant: Name) -> Result<Self, Error> {
        (self.seen)(owner, variant);
        Ok(Self { owner: variant, ..self })
    }
}

macro_rules! scalars {
    ($($method:ident($($argument:ty)?))*) => {
        $(fn $method(self $(, _: $argument)?) -> Done {
            Ok(())
        })*
    };
}

impl Serializer for Scan<'_> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    scalars! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_f32(f32) serialize_f64(f64) serialize_none() serialize_unit() serialize_unit_struct(Name)
    }

    fn serialize_some<T: Serialize + ?Sized>(mut self, value: &T) -> Done {
        self.descend(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(mut self, _: Name, value: &T) -> Done {
        self.descend(value)
    }

    fn serialize_unit_variant(self, owner: Name, _: u32, variant: Name) -> Done {
        self.enter_variant(owner, variant).map(drop)
    }

    fn serialize_newtype_variant<T>(self, owner: Name, _: u32, variant: Name, value: &T) -> Done
    where
        T: Serialize + ?Sized,
    {
        self.enter_variant(owner, variant)?.descend(value)
    }

    fn serialize_tuple_variant(self, owner: Name, _: u32, variant: Name, _: usize) -> Result<Self, Error> {
        self.enter_variant(owner, variant)
    }

    fn serialize_struct_variant(self, owner: Name, _: u32, variant: Name, _: usize) -> Result<Self, Error> {
        self.enter_variant(owner, variant)
    }

    fn serialize_struct(self, owner: Name, _: usize) -> Result<Self, Error> {
        Ok(Self { owner, ..self })
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Error> {
        Ok(self)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Error> {
        Ok(self)
    }

    fn serialize_tuple_struct(self, _: Name, _: usize) -> Result<Self, Error> {
        Ok(self)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Error> {
        Ok(self)
    }
}

macro_rules! compounds {
    ($($kind:ident { $($method:ident($($field:ident)?))* })*) => {
        $(impl ser::$kind for Scan<'_> {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($field: Name,)? value: &T) -> Done {
                $((self.seen)(self.owner, $field);)?
                self.descend(value)
            })*

            fn end(self) -> Done {
                Ok(())
            }
        })*
    };
}

compounds! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(name) }
    SerializeStructVariant { serialize_field(name) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use crate::model::{DefragRequest, JoinStage, MemberId, Role};
    use crate::spec::Spec;

    #[test]
    fn each_field_and_variant_is_seen_unless_it_is_left_out_or_is_a_key() {
        let asked = BTreeMap::from([("key", DefragRequest::Asked { allow_pause: true })]);
        let value = (Some(Spec::of_size(3)), asked, vec![JoinStage::Promoting(MemberId(1))], Role::Voter);
        let mut seen = vec![];
        super::scan(&value, &mut |owner, name| seen.push(format!("{owner}.{name}")));
        assert_eq!(
            seen.join(" "),
            "Spec.size DefragRequest.asked asked.allowPause JoinStage.promoting Role.voter"
        );
    }
}
