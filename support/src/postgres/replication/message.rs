//! The bodies of the server's messages.

use std::io::{self, ErrorKind};

use crate::postgres::failure::ServerError;

pub type Row = Vec<Option<String>>;

/// An ErrorResponse. Its detail and context may quote rows, and are not kept.
pub fn error(body: &[u8]) -> ServerError {
    let field = |tag: u8| {
        let text = body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[tag]));
        String::from_utf8_lossy(text.unwrap_or_default()).into_owned()
    };
    ServerError { code: field(b'C'), message: field(b'M'), hint: field(b'H'), routine: field(b'R') }
}

/// A DataRow in text format.
pub fn row(body: &[u8]) -> io::Result<Row> {
    let malformed =
        || io::Error::new(ErrorKind::InvalidData, "the server sent a row that is cut short or is not UTF-8");
    let (count, mut rest) = body.split_first_chunk().ok_or_else(malformed)?;
    let mut cell = || {
        let (size, after) = rest.split_first_chunk()?;
        rest = after;
        match usize::try_from(i32::from_be_bytes(*size)) {
            Ok(size) => Some(Some(str::from_utf8(rest.split_off(..size)?).ok()?.to_owned())),
            Err(_) => Some(None),
        }
    };
    (0..u16::from_be_bytes(*count)).map(|_| cell().ok_or_else(malformed)).collect()
}

pub fn unexpected(tag: u8) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the server sent an unexpected message `{}`", tag.escape_ascii()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_tells_null_from_empty_and_must_be_whole() {
        let body = b"\0\x03\xff\xff\xff\xff\0\0\0\0\0\0\0\x02ab";
        assert_eq!(row(body).unwrap(), [None, Some("".into()), Some("ab".into())]);
        assert!((0..body.len()).all(|cut| row(&body[..cut]).is_err()));
    }

    #[test]
    fn an_error_keeps_no_detail() {
        let error = error(b"SERROR\0C55006\0Min use\0Dsecret\0Hwait\0\0");
        assert_eq!([&error.code, &error.message, &error.hint], ["55006", "in use", "wait"]);
        assert!(!format!("{error:?}").contains("secret"));
    }
}
