//! Bytes from the server, cut into messages where they lie.

use std::io::{self, ErrorKind};
use std::ops::Range;

pub const USUAL_BYTES: usize = 2 << 20;
/// A tag, and a length that counts itself.
const HEADER: usize = 5;

pub struct Inbox {
    bytes: Vec<u8>,
    unread: Range<usize>,
    usual: usize,
    /// The largest message to believe in. Small until the peer has proved to be PostgreSQL.
    pub limit: usize,
}

impl Inbox {
    pub fn new(usual: usize, limit: usize) -> Self {
        Self { bytes: vec![0; usual], unread: 0..0, usual, limit }
    }

    /// The tag and whole size of the first unread message, once its header is there.
    #[inline]
    fn header(&self) -> io::Result<Option<(u8, usize)>> {
        let Some(&[tag, a, b, c, d]) = self.bytes[self.unread.clone()].first_chunk() else { return Ok(None) };
        match u32::from_be_bytes([a, b, c, d]) as usize {
            length if (4..=self.limit).contains(&length) => Ok(Some((tag, length + 1))),
            _ => Err(io::Error::new(ErrorKind::InvalidData, "the server does not speak PostgreSQL's protocol")),
        }
    }

    /// How many bytes are unread, if they hold a whole message.
    pub fn ready(&self) -> io::Result<Option<usize>> {
        Ok(self.header()?.filter(|(_, size)| *size <= self.unread.len()).map(|_| self.unread.len()))
    }

    /// Takes a whole message: its tag, and where [`Self::body`] finds the rest until the next `receive`.
    #[inline]
    pub fn take(&mut self) -> io::Result<Option<(u8, Range<usize>)>> {
        Ok(self.header()?.filter(|(_, size)| *size <= self.unread.len()).map(|(tag, size)| {
            let start = self.unread.start;
            self.unread.start += size;
            (tag, start + HEADER..start + size)
        }))
    }

    #[inline]
    pub fn body(&self, place: Range<usize>) -> &[u8] {
        &self.bytes[place]
    }

    /// Lets `read` add bytes, after making room for all of the first unread message.
    pub fn receive(&mut self, read: impl FnOnce(&mut [u8]) -> io::Result<usize>) -> io::Result<usize> {
        if self.unread.start > 0 {
            self.bytes.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        let size = self.header()?.map_or(0, |(_, size)| size).max(self.usual).max(self.unread.end);
        self.bytes.reserve_exact(size.saturating_sub(self.bytes.len()));
        self.bytes.resize(size, 0);
        self.bytes.shrink_to_fit();
        let count = read(&mut self.bytes[self.unread.end..])?;
        self.unread.end += count;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn messages_survive_any_cutting_and_memory_is_given_back(
            sent in vec((any::<u8>(), vec(any::<u8>(), 0..100)), 0..12),
            cuts in vec(1..80u64, 1..8),
        ) {
            let frame = |(tag, body): &(u8, Vec<u8>)| [&[*tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat();
            let wire: Vec<u8> = sent.iter().flat_map(frame).collect();
            let (mut wire, mut inbox, mut received) = (wire.as_slice(), Inbox::new(32, 200), vec![]);
            for cut in cuts.iter().cycle() {
                if inbox.receive(|room| (&mut wire).take(*cut).read(room))? == 0 {
                    break;
                }
                while let Some((tag, place)) = inbox.take()? {
                    received.push((tag, inbox.body(place).to_vec()));
                }
            }
            prop_assert_eq!(received, sent);
            prop_assert_eq!(inbox.bytes.len(), 32);
        }
    }

    #[test]
    fn another_protocol_is_refused_before_room_is_made_for_it() {
        let mut inbox = Inbox::new(32, 200);
        inbox.receive(|room| b"HTTP/1.1 400".as_slice().read(room)).unwrap();
        assert_eq!(inbox.take().unwrap_err().kind(), ErrorKind::InvalidData);
    }
}
