//! Booleans and numbers, in every spelling that the chart takes.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, Unexpected, Visitor};

/// A boolean, or `"-"` for "as the wider setting".
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Switch {
    #[default]
    Inherit,
    On,
    Off,
    QuotedOff,
}

impl Switch {
    pub fn or(self, inherited: bool) -> bool {
        self == Self::On || (self == Self::Inherit && inherited)
    }

    /// What the chart makes of it, for where the sidecar must agree with what already runs.
    pub fn as_rendered(self, inherited: bool) -> bool {
        self == Self::QuotedOff || self.or(inherited)
    }
}

impl<'de> Deserialize<'de> for Switch {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Spelling;
        impl Visitor<'_> for Spelling {
            type Value = Switch;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(r#"true, false or "-""#)
            }

            fn visit_bool<E>(self, on: bool) -> Result<Switch, E> {
                Ok(if on { Switch::On } else { Switch::Off })
            }

            // A null removes the chart's default, and a template takes a missing value as false.
            fn visit_unit<E>(self) -> Result<Switch, E> {
                Ok(Switch::Off)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Switch, E> {
                match text.trim().to_ascii_lowercase().as_str() {
                    "-" => Ok(Switch::Inherit),
                    "" => Ok(Switch::Off),
                    "true" | "yes" | "on" => Ok(Switch::On),
                    "false" | "no" | "off" => Ok(Switch::QuotedOff),
                    _ => Err(E::invalid_value(Unexpected::Str(text), &self)),
                }
            }
        }
        from.deserialize_any(Spelling)
    }
}

/// An ID or a port, quoted or not.
#[derive(Clone, Copy)]
pub struct Number(pub u32);
impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Spelling;
        impl Visitor<'_> for Spelling {
            type Value = u32;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a whole number")
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<u32, E> {
                number.try_into().map_err(|_| E::invalid_value(Unexpected::Unsigned(number), &self))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<u32, E> {
                text.trim().parse().map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
            }
        }
        from.deserialize_any(Spelling).map(Self)
    }
}
