//! Turning the source's text into UTF-8.
//!
//! A server that converts text fails the whole stream on one byte that it cannot convert, at every retry. So the
//! agent takes the stored bytes wherever it can convert them as the server would.

use encoding_rs::DecoderResult;
use spillway_proto::row::{Cell, write_sized};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// The server sends UTF-8 and vouches for it.
    Utf8,
    /// `SQL_ASCII`, which stores any bytes. They are taken as UTF-8 if they are valid as such.
    Unchecked,
    /// True ISO 8859-1, which `encoding_rs` knows by that name as Windows-1252.
    Latin1,
    SingleByte(&'static encoding_rs::Encoding),
    /// `encoding_rs` gives the unassigned bytes of these code pages control characters; PostgreSQL gives them none.
    Windows(&'static encoding_rs::Encoding),
}

impl Encoding {
    pub fn of_server(server_encoding: &str) -> Self {
        use encoding_rs::*;
        match server_encoding {
            "SQL_ASCII" => Self::Unchecked,
            "LATIN1" => Self::Latin1,
            "LATIN2" => Self::SingleByte(ISO_8859_2),
            "LATIN3" => Self::SingleByte(ISO_8859_3),
            "LATIN4" => Self::SingleByte(ISO_8859_4),
            "LATIN6" => Self::SingleByte(ISO_8859_10),
            "LATIN7" => Self::SingleByte(ISO_8859_13),
            "LATIN8" => Self::SingleByte(ISO_8859_14),
            "LATIN9" => Self::SingleByte(ISO_8859_15),
            "LATIN10" => Self::SingleByte(ISO_8859_16),
            "ISO_8859_5" => Self::SingleByte(ISO_8859_5),
            "ISO_8859_6" => Self::SingleByte(ISO_8859_6),
            "ISO_8859_7" => Self::SingleByte(ISO_8859_7),
            "ISO_8859_8" => Self::SingleByte(ISO_8859_8),
            "KOI8R" => Self::SingleByte(KOI8_R),
            "WIN866" => Self::SingleByte(IBM866),
            "WIN874" => Self::Windows(WINDOWS_874),
            "WIN1250" => Self::Windows(WINDOWS_1250),
            "WIN1251" => Self::Windows(WINDOWS_1251),
            "WIN1252" => Self::Windows(WINDOWS_1252),
            "WIN1253" => Self::Windows(WINDOWS_1253),
            "WIN1254" => Self::Windows(WINDOWS_1254),
            "WIN1255" => Self::Windows(WINDOWS_1255),
            "WIN1256" => Self::Windows(WINDOWS_1256),
            "WIN1257" => Self::Windows(WINDOWS_1257),
            "WIN1258" => Self::Windows(WINDOWS_1258),
            _ => Self::Utf8,
        }
    }

    /// The `client_encoding` under which the server sends this.
    pub fn client_encoding(self) -> &'static str {
        if self == Self::Utf8 { "UTF8" } else { "SQL_ASCII" }
    }

    /// Appends a cell: the text in UTF-8, or its own bytes as unreadable.
    #[inline]
    pub fn write_cell(self, text: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        if !write_sized(out, |out| self.convert(text, out)) {
            out.truncate(start);
            Cell::Unreadable(text).write(out);
        }
    }

    pub fn name(self, text: &[u8]) -> Option<String> {
        let mut name = Vec::new();
        self.convert(text, &mut name).then(|| String::from_utf8(name).ok())?
    }

    #[inline]
    fn convert(self, text: &[u8], out: &mut Vec<u8>) -> bool {
        let start = out.len();
        match self {
            Self::Utf8 | Self::Unchecked => {
                out.extend_from_slice(text);
                self == Self::Utf8 || std::str::from_utf8(text).is_ok()
            }
            Self::Latin1 => {
                out.resize(start + 2 * text.len(), 0);
                let written = encoding_rs::mem::convert_latin1_to_utf8(text, &mut out[start..]);
                out.truncate(start + written);
                true
            }
            Self::SingleByte(encoding) => decode(encoding, text, out),
            Self::Windows(encoding) => {
                decode(encoding, text, out) && !out[start..].windows(2).any(|pair| matches!(pair, [0xc2, 0x80..=0x9f]))
            }
        }
    }
}

fn decode(encoding: &'static encoding_rs::Encoding, text: &[u8], out: &mut Vec<u8>) -> bool {
    let start = out.len();
    out.resize(start + 3 * text.len(), 0);
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let (result, _, written) = decoder.decode_to_utf8_without_replacement(text, &mut out[start..], true);
    out.truncate(start + written);
    result == DecoderResult::InputEmpty
}

#[cfg(test)]
mod tests {
    use spillway_proto::row::encode;

    use super::*;

    #[test]
    fn text_converts_as_the_server_would_or_is_unreadable() {
        for (server, stored, expected) in [
            ("UTF8", "é".as_bytes(), Some("é")),
            ("LATIN1", b"\xe9\x80\xff", Some("é\u{80}ÿ")),
            ("LATIN1", b"\xc3\xa9", Some("Ã©")),
            ("LATIN9", b"\xa4", Some("€")),
            ("LATIN3", b"\xa5", None),
            ("WIN1252", b"\x80\x80", Some("€€")),
            ("WIN1252", b"", Some("")),
            ("WIN1252", b"\xef\xbb\xbf\xa0", Some("ï»¿\u{a0}")),
            ("WIN1252", b"a\x81", None),
            ("SQL_ASCII", "é".as_bytes(), Some("é")),
            ("SQL_ASCII", b"\xe9", None),
        ] {
            let mut row = Vec::new();
            Encoding::of_server(server).write_cell(stored, &mut row);
            let cell = expected.map_or(Cell::Unreadable(stored), |text| Cell::Value(text.as_bytes()));
            assert_eq!(row, encode([cell]), "{server} {stored:?}");
        }
    }
}
