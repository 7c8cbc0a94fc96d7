//! Segment files: naming, making and reading them.

use std::fs::{self, File, OpenOptions};
use std::io::{ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prost::Message;
use spillway_proto::crash::Point;
use spillway_proto::token::Position;
use spillway_proto::v1::TableSchema;

use crate::error::{Error, failed_to};
use crate::folder::{Archive, Folder};
use crate::format::{self, FRAME_BYTES, Frame, Header, Kind, PREAMBLE_BYTES, Part, Times, VERSION};

pub const EXTENSION: &str = "log";
pub const FIRST_FRAME: u64 = PREAMBLE_BYTES as u64;
/// A roll and a cut may be under way together.
pub const DRAFTS: [&str; 2] = ["segment.new", "cut.new"];
const READ_AHEAD: usize = 32 << 10;
/// A request to the archive is slow, so its read-ahead doubles up to this.
const ARCHIVE_READ_AHEAD: usize = 2 << 20;
const LARGEST_KEPT_BUFFER: usize = 4 << 20;

pub fn name(start: Position) -> String {
    format!("{start}.{EXTENSION}")
}

pub fn path(folder: &Folder, start: Position) -> PathBuf {
    folder.path.join(name(start))
}

pub fn sync_folder(folder: &Path) -> Result<(), Error> {
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed_to("sync", folder))
}

/// Makes a segment with what `fill` adds to its header, durably and whole or not at all. Returns its length too.
pub fn create(
    folder: &Folder,
    start: Position,
    header: &Header,
    fill: impl FnOnce(&File, u64) -> Result<u64, Error>,
) -> Result<(File, u64), Error> {
    let (mut bytes, encoded) = (format::preamble(VERSION), header.encode_to_vec());
    for _copy in 0..2 {
        let offset = bytes.len() as u64;
        Frame::encode(&mut bytes, start, offset, Kind::Header, Times::default(), [&encoded, &[]]);
    }
    let (draft, path) = (folder.path.join(DRAFTS[usize::from(header.cut)]), path(folder, start));
    let failed = failed_to("create", &path);
    let write = || {
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft);
        let mut file = file.map_err(failed)?;
        file.write_all(&bytes).map_err(failed)?;
        let length = fill(&file, bytes.len() as u64)?;
        file.sync_all().map_err(failed)?;
        Point::SegmentDrafted.pass();
        fs::rename(&draft, &path).map_err(failed)?;
        Ok((file, length))
    };
    let made = write().inspect_err(|_| drop(fs::remove_file(&draft)))?;
    let kept = sync_folder(&folder.path).and_then(|()| folder.archive(start, 0..made.1));
    kept.inspect_err(|_| drop(fs::remove_file(&path)))?;
    Ok(made)
}

/// It is only advice, and so is not worth an error.
pub fn uncache(path: &Path) {
    #[cfg(target_os = "linux")]
    if let Ok(file) = File::open(path) {
        let _ = nix::fcntl::posix_fadvise(&file, 0, 0, nix::fcntl::PosixFadviseAdvice::POSIX_FADV_DONTNEED);
    }
}

pub fn remove(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(failed_to("remove", path)(error)),
        _ => Ok(()),
    }
}

/// A segment open for reading.
pub struct SegmentFile {
    pub start: Position,
    /// Nothing is read from here on, not even ahead: bytes past the head may yet be replaced.
    pub limit: u64,
    path: PathBuf,
    origin: Origin,
    buffer: Vec<u8>,
    /// The part of the file that `buffer` starts with.
    buffered: Range<u64>,
}

enum Origin {
    File(File),
    /// An earlier owner wrote it.
    Archive(Arc<dyn Archive>),
}

impl SegmentFile {
    pub fn open(folder: &Folder, start: Position, limit: u64) -> Result<Self, Error> {
        let path = path(folder, start);
        let origin = match File::open(&path) {
            Ok(file) => Origin::File(file),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let archive = folder.archive.clone().filter(|archive| archive.has(&name(start)));
                Origin::Archive(archive.ok_or(Error::Missing { after: start })?)
            }
            Err(error) => return Err(failed_to("open", &path)(error)),
        };
        Ok(Self { start, limit, path, origin, buffer: Vec::new(), buffered: 0..0 })
    }

    pub fn corrupt(&self, offset: u64) -> Error {
        Error::Corrupt { file: self.path.clone(), offset }
    }

    pub fn frame(&mut self, offset: u64) -> Result<Frame, Error> {
        let (start, limit) = (self.start, self.limit);
        self.read(offset, FRAME_BYTES, |bytes| Frame::decode(bytes, start, offset).filter(|frame| frame.end() <= limit))
    }

    /// The frame at `offset`, or else the first one after the damage there.
    pub fn frame_from(&mut self, mut offset: u64) -> Result<Option<Frame>, Error> {
        let (start, limit) = (self.start, self.limit);
        if let Some(frame) = undamaged(self.frame(offset))? {
            return Ok(Some(frame));
        }
        while offset + FRAME_BYTES as u64 <= limit {
            let size = (limit - offset).min(READ_AHEAD as u64) as usize;
            let Some(bytes) = self.bytes(offset, size)? else { break };
            let mut frames =
                bytes.windows(FRAME_BYTES).zip(offset..).filter_map(|(bytes, at)| Frame::decode(bytes, start, at));
            if let Some(frame) = frames.find(|frame| frame.end() <= limit) {
                return Ok(Some(frame));
            }
            offset += (size - FRAME_BYTES + 1) as u64;
        }
        Ok(None)
    }

    pub fn part<T>(&mut self, part: Part, decode: impl Fn(&[u8]) -> Option<T>) -> Result<T, Error> {
        self.read(part.offset, part.size, |bytes| part.matches(bytes).then(|| decode(bytes))?)
    }

    pub fn description<M: Message + Default>(&mut self, frame: &Frame) -> Result<M, Error> {
        self.part(frame.description, |bytes| M::decode(bytes).ok())
    }

    pub fn records(&mut self, frame: &Frame) -> Result<Vec<u8>, Error> {
        self.part(frame.records, |bytes| spillway_proto::block::decompress(bytes).ok())
    }

    pub fn schema(&mut self, offset: u64) -> Result<TableSchema, Error> {
        let frame = self.frame(offset)?;
        self.description(&frame)
    }

    /// Whichever copy of the header is whole.
    pub fn header(&mut self) -> Result<Header, Error> {
        let mut offset = FIRST_FRAME;
        while let Some(frame) = self.frame_from(offset)?.filter(|frame| frame.kind == Kind::Header) {
            if let Some(header) = undamaged(self.description(&frame))? {
                return Ok(header);
            }
            offset = frame.end();
        }
        Err(self.corrupt(FIRST_FRAME))
    }

    /// Bytes that do not decode are read once more before they count as damage.
    fn read<T>(&mut self, offset: u64, size: usize, decode: impl Fn(&[u8]) -> Option<T>) -> Result<T, Error> {
        for _attempt in 0..2 {
            if let Some(value) = self.bytes(offset, size)?.and_then(&decode) {
                return Ok(value);
            }
            self.buffered = 0..0;
        }
        Err(self.corrupt(offset))
    }

    /// `None` if the file ends too soon.
    fn bytes(&mut self, offset: u64, size: usize) -> Result<Option<&[u8]>, Error> {
        if offset < self.buffered.start || offset + size as u64 > self.buffered.end {
            let ahead = match self.origin {
                Origin::File(_) => READ_AHEAD,
                Origin::Archive(_) => (2 * self.buffer.len()).clamp(READ_AHEAD, ARCHIVE_READ_AHEAD),
            };
            self.buffered = offset..offset;
            self.buffered.end +=
                self.fill(offset, self.limit.saturating_sub(offset).min(size.max(ahead) as u64))? as u64;
        }
        let from = (offset - self.buffered.start) as usize;
        Ok(self.buffer[..(self.buffered.end - self.buffered.start) as usize].get(from..from + size))
    }

    /// Reads into the buffer, and returns how many bytes there were.
    fn fill(&mut self, offset: u64, wanted: u64) -> Result<usize, Error> {
        let file = match &self.origin {
            Origin::File(file) => file,
            Origin::Archive(archive) => {
                let read = archive.read(&name(self.start), offset..offset + wanted).map_err(Error::Io)?;
                self.buffer = read.ok_or(Error::Missing { after: self.start })?;
                return Ok(self.buffer.len());
            }
        };
        let (wanted, mut filled) = (wanted as usize, 0);
        self.buffer.resize(self.buffer.len().min(LARGEST_KEPT_BUFFER).max(wanted), 0);
        self.buffer.shrink_to(LARGEST_KEPT_BUFFER);
        while filled < wanted {
            match file.read_at(&mut self.buffer[filled..wanted], offset + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(failed_to("read", &self.path)(error)),
            }
        }
        Ok(filled)
    }
}

/// For callers that can go on past damage.
pub fn undamaged<T>(read: Result<T, Error>) -> Result<Option<T>, Error> {
    match read {
        Err(Error::Corrupt { .. }) => Ok(None),
        read => read.map(Some),
    }
}
