//! Array literals, whose elements are fitted one by one. The shape and the bounds stay as they are.

use std::io::Write;

use spillway_proto::fault::Reason;
use spillway_proto::v1::{DataType, LogicalType};
use spillway_proto::value::{write_canonical, write_text};

use crate::fit::{Fit, MALFORMED};
use crate::text::{is_space, take, take_while};
use crate::{Fitted, Refusal, money};

const MOST_DIMENSIONS: usize = 6;
const NOT_AN_ARRAY: Refusal = Refusal(Reason::InvalidValue, "the value is not an array such as {1,2}");
const MISSHAPEN: Refusal =
    Refusal(Reason::InvalidValue, "the array is ragged, disagrees with its bounds or has more than six dimensions");

#[derive(Debug)]
pub(crate) struct ArrayFit {
    pub element: Fit,
    from_delimiter: char,
    to_delimiter: char,
}

impl ArrayFit {
    pub fn new(from: &DataType, to: &DataType) -> ArrayFit {
        let text = DataType::new(LogicalType::Text, "text");
        let element = Fit::new(from.element.as_deref().unwrap_or(&text), to.element.as_deref().unwrap_or(&text));
        // Text that spells an array is written for the target.
        let from_delimiter = delimiter(if from.logical() == LogicalType::Array { from } else { to });
        ArrayFit { element, from_delimiter, to_delimiter: delimiter(to) }
    }

    pub fn write(&self, input: &str, out: &mut Vec<u8>) -> Fitted {
        let mut literal = Literal { fit: self, rest: input, out, shape: Shape::default(), scratch: Scratch::default() };
        let declared = literal.bounds()?;
        literal.level(0)?;
        literal.skip_space();
        if !literal.rest.is_empty() {
            return Err(NOT_AN_ARRAY);
        }
        let found = literal.shape.lengths.into_iter().flatten();
        if declared.is_empty() || found.eq(declared) { Ok(()) } else { Err(MISSHAPEN) }
    }
}

fn delimiter(array: &DataType) -> char {
    let boxes = array.element.as_ref().map_or(array.native_base == "box[]", |element| element.native_base == "box");
    if boxes { ';' } else { ',' }
}

/// What the first sub-array and the first element showed, and all others must repeat.
#[derive(Default)]
struct Shape {
    lengths: [Option<usize>; MOST_DIMENSIONS],
    element_depth: Option<usize>,
}

/// One element on its way: unescaped, in canonical form for source and for target, and printed.
#[derive(Default)]
struct Scratch {
    input: String,
    from: Vec<u8>,
    to: Vec<u8>,
    printed: Vec<u8>,
}

struct Literal<'a> {
    fit: &'a ArrayFit,
    rest: &'a str,
    out: &'a mut Vec<u8>,
    shape: Shape,
    scratch: Scratch,
}

impl Literal<'_> {
    fn skip_space(&mut self) {
        take_while(&mut self.rest, is_space);
    }

    fn take(&mut self, wanted: char) -> bool {
        self.skip_space();
        take(&mut self.rest, wanted)
    }

    fn expect(&mut self, wanted: char) -> Fitted {
        if self.take(wanted) { Ok(()) } else { Err(NOT_AN_ARRAY) }
    }

    /// Copies `[0:1][3:4]=`, if it is there, and returns the lengths that it declares.
    fn bounds(&mut self) -> Fitted<Vec<usize>> {
        let mut lengths = Vec::new();
        while self.take('[') {
            let first = self.bound()?;
            let (lower, upper) = if take(&mut self.rest, ':') { (first, self.bound()?) } else { (1, first) };
            self.expect(']')?;
            if upper < lower || upper == i32::MAX || lengths.len() == MOST_DIMENSIONS {
                return Err(MISSHAPEN);
            }
            lengths.push(upper.abs_diff(lower) as usize + 1);
            write!(self.out, "[{lower}:{upper}]").map_err(|_| MALFORMED)?;
        }
        if !lengths.is_empty() {
            self.expect('=')?;
            self.out.push(b'=');
        }
        Ok(lengths)
    }

    fn bound(&mut self) -> Fitted<i32> {
        take_while(&mut self.rest, |character| matches!(character, '0'..='9' | '+' | '-'))
            .parse()
            .map_err(|_| NOT_AN_ARRAY)
    }

    /// One pair of braces and all that is inside.
    fn level(&mut self, depth: usize) -> Fitted {
        if depth == MOST_DIMENSIONS {
            return Err(MISSHAPEN);
        }
        self.expect('{')?;
        self.out.push(b'{');
        if depth > 0 || !self.take('}') {
            let mut length = 1;
            self.item(depth)?;
            while self.take(self.fit.from_delimiter) {
                self.out.push(self.fit.to_delimiter as u8);
                self.item(depth)?;
                length += 1;
            }
            self.expect('}')?;
            if *self.shape.lengths[depth].get_or_insert(length) != length {
                return Err(MISSHAPEN);
            }
        }
        self.out.push(b'}');
        Ok(())
    }

    fn item(&mut self, depth: usize) -> Fitted {
        self.skip_space();
        if self.rest.starts_with('{') {
            return self.level(depth + 1);
        }
        if *self.shape.element_depth.get_or_insert(depth) != depth {
            return Err(MISSHAPEN);
        }
        self.scratch.input.clear();
        let literally = if take(&mut self.rest, '"') { self.quoted().map(|()| true)? } else { self.bare()? };
        if !literally && self.scratch.input.eq_ignore_ascii_case("null") {
            self.out.extend_from_slice(b"NULL");
            return Ok(());
        }
        self.scratch.convert(&self.fit.element)?;
        write_element(&self.scratch.printed, self.fit.to_delimiter, self.out);
        Ok(())
    }

    fn character(&mut self) -> Fitted<char> {
        let mut characters = self.rest.chars();
        let character = characters.next().ok_or(NOT_AN_ARRAY)?;
        self.rest = characters.as_str();
        Ok(character)
    }

    fn quoted(&mut self) -> Fitted {
        loop {
            let character = match self.character()? {
                '"' => return Ok(()),
                '\\' => self.character()?,
                other => other,
            };
            self.scratch.input.push(character);
        }
    }

    /// Reads an element with no quotes, less its trailing white space. Returns whether it had an escape.
    fn bare(&mut self) -> Fitted<bool> {
        let (mut escapes, mut length) = (false, 0);
        while !self.rest.starts_with([self.fit.from_delimiter, '}']) {
            let (character, escaped) = match self.character()? {
                '{' | '"' => return Err(NOT_AN_ARRAY),
                '\\' => (self.character()?, true),
                other => (other, false),
            };
            self.scratch.input.push(character);
            escapes |= escaped;
            if escaped || !is_space(character) {
                length = self.scratch.input.len();
            }
        }
        self.scratch.input.truncate(length);
        if length == 0 { Err(NOT_AN_ARRAY) } else { Ok(escapes) }
    }
}

impl Scratch {
    fn convert(&mut self, element: &Fit) -> Fitted {
        self.from.clear();
        self.to.clear();
        self.printed.clear();
        if money::is_money(&element.from) {
            money::write_printed(&self.input, &mut self.from)?;
        } else {
            write_canonical(element.from.logical(), self.input.as_bytes(), &mut self.from).map_err(|_| MALFORMED)?;
        }
        element.write(&self.from, &mut self.to)?;
        write_text(element.to.logical(), &self.to, &mut self.printed).map_err(|_| MALFORMED)
    }
}

/// Quotes an element exactly when PostgreSQL does.
fn write_element(element: &[u8], delimiter: char, out: &mut Vec<u8>) {
    let special = |byte: char| matches!(byte, '{' | '}' | '"' | '\\') || byte == delimiter || is_space(byte);
    if !element.is_empty() && !element.eq_ignore_ascii_case(b"null") && !element.iter().any(|&b| special(b.into())) {
        return out.extend_from_slice(element);
    }
    out.push(b'"');
    for &byte in element {
        if matches!(byte, b'"' | b'\\') {
            out.push(b'\\');
        }
        out.push(byte);
    }
    out.push(b'"');
}
