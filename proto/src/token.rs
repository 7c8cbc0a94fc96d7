//! Places in a source's history.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Malformed;

const CAPACITY: usize = 31;

/// Up to 31 bytes that only their source can interpret. They sort as bytes do.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Ordinal {
    len: u8,
    bytes: [u8; CAPACITY],
}

impl Ordinal {
    pub fn new(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut ordinal = Self { len: bytes.len() as u8, bytes: [0; CAPACITY] };
        ordinal.bytes.get_mut(..bytes.len()).ok_or(Malformed("position"))?.copy_from_slice(bytes);
        Ok(ordinal)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }

    fn from_hex(text: &str) -> Result<Self, Malformed> {
        Self::new(&hex::decode(text).map_err(|_| Malformed("token"))?)
    }
}

impl From<u64> for Ordinal {
    fn from(number: u64) -> Self {
        let mut bytes = [0; CAPACITY];
        bytes[..8].copy_from_slice(&number.to_be_bytes());
        Self { len: 8, bytes }
    }
}

impl Ord for Ordinal {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_bytes().cmp(other.as_bytes())
    }
}

impl PartialOrd for Ordinal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Ordinal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.as_bytes()))
    }
}

/// A place between transactions: after the one that committed at `commit`, if any did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// Raised whenever the source's history breaks.
    pub generation: u32,
    pub commit: Ordinal,
}

/// The name of one change. It is the same each time the change is mined, and its text sorts as it does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token {
    pub position: Position,
    /// Empty for a loaded row, and for a position used as a token.
    pub change: Ordinal,
}

/// A value that survives a crash. Only the code that did the flush makes one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Durable<T>(T);

impl<T> Durable<T> {
    pub fn after_flush(value: T) -> Self {
        Self(value)
    }

    pub fn get(self) -> T {
        self.0
    }
}

impl From<Position> for Token {
    fn from(position: Position) -> Self {
        Self { position, change: Ordinal::default() }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}-{:?}", self.generation, self.commit)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.change.len {
            0 => self.position.fmt(f),
            _ => write!(f, "{}-{:?}", self.position, self.change),
        }
    }
}

impl FromStr for Position {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let (generation, commit) = text.split_once('-').ok_or(Malformed("token"))?;
        let generation = u32::from_str_radix(generation, 16).map_err(|_| Malformed("token"))?;
        Ok(Self { generation, commit: Ordinal::from_hex(commit)? })
    }
}

impl FromStr for Token {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        match text.rsplit_once('-') {
            Some((position, change)) if position.contains('-') => {
                Ok(Self { position: position.parse()?, change: Ordinal::from_hex(change)? })
            }
            _ => text.parse::<Position>().map(Self::from),
        }
    }
}

impl Serialize for Position {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Position {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn token() -> impl Strategy<Value = Token> {
        let ordinal =
            || vec(prop_oneof![Just(0), Just(255), any::<u8>()], 0..4).prop_map(|b| Ordinal::new(&b).unwrap());
        (0..3u32, ordinal(), ordinal())
            .prop_map(|(generation, commit, change)| Token { position: Position { generation, commit }, change })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn text_reads_back_and_sorts_like_the_token(a in token(), b in token()) {
            prop_assert_eq!(a.to_string().parse(), Ok(a));
            prop_assert_eq!(a.to_string().cmp(&b.to_string()), a.cmp(&b));
        }
    }

    #[test]
    fn what_is_no_token_is_refused() {
        for text in ["", "12", "x-00", "1-0", "1-00-00-00", &format!("1-{}", "00".repeat(32))] {
            assert!(text.parse::<Token>().is_err(), "{text}");
        }
    }
}
