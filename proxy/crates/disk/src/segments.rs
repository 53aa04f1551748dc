//! The files that hold the data. Page `p` lies in `segment-(p / 2^18)`, at `(p % 2^18) * 4096`.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use rustix::fs::OFlags;

use crate::buffers::Buffers;
use crate::space::{PAGE, SEGMENT_PAGES, pages};

pub(crate) struct Segments {
    folder: PathBuf,
    files: Vec<OnceLock<Arc<File>>>,
    mode: u32,
    pub(crate) buffers: Buffers,
    /// False where the file system refuses `O_DIRECT`.
    pub(crate) is_direct: bool,
}

pub(crate) fn offset(page: u32) -> u64 {
    u64::from(page % SEGMENT_PAGES) * PAGE as u64
}

impl Segments {
    /// Cuts off whatever lies past `size` pages.
    pub(crate) fn open(folder: &Path, size: u32, mode: u32, buffers: Buffers) -> io::Result<Self> {
        let files = (0..size.div_ceil(SEGMENT_PAGES)).map(|_| OnceLock::new()).collect();
        let mut segments = Self { folder: folder.to_owned(), files, mode, buffers, is_direct: true };
        if segments.file(0).is_err_and(|error| error.kind() == io::ErrorKind::InvalidInput) {
            tracing::warn!(
                ?folder,
                "the file system refuses O_DIRECT, so the disk tier goes through the page cache"
            );
            segments.is_direct = false;
        }
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let number =
                path.file_name().and_then(|name| name.to_str()?.strip_prefix("segment-")?.parse().ok());
            let Some(first) = number.map(|number: u32| number.saturating_mul(SEGMENT_PAGES)) else {
                continue;
            };
            if first >= size {
                fs::remove_file(path)?;
                continue;
            }
            let (file, most) = (segments.file(first)?, u64::from(size - first) * PAGE as u64);
            file.set_permissions(Permissions::from_mode(mode))?;
            if file.metadata()?.len() > most {
                file.set_len(most)?;
            }
        }
        Ok(segments)
    }

    pub(crate) fn path(&self, page: u32) -> PathBuf {
        self.folder.join(format!("segment-{}", page / SEGMENT_PAGES))
    }

    fn file(&self, page: u32) -> io::Result<&Arc<File>> {
        let slot = self.files.get((page / SEGMENT_PAGES) as usize).ok_or(io::ErrorKind::NotFound)?;
        if let Some(file) = slot.get() {
            return Ok(file);
        }
        let flags = if self.is_direct { OFlags::DIRECT.bits() as i32 } else { 0 };
        let mut options = File::options();
        let file = options
            .read(true)
            .write(true)
            .create(true)
            .mode(self.mode)
            .custom_flags(flags)
            .open(self.path(page))?;
        Ok(slot.get_or_init(|| file.into()))
    }

    /// The length of each segment.
    pub(crate) fn lengths(&self) -> Vec<u64> {
        self.files
            .iter()
            .map(|file| file.get().and_then(|it| it.metadata().ok()).map_or(0, |it| it.len()))
            .collect()
    }

    pub(crate) fn read(&self, page: u32, len: usize) -> io::Result<Bytes> {
        let mut buffer = self.buffers.take(pages(len));
        self.file(page)?.read_exact_at(buffer.pages(), offset(page))?;
        Ok(buffer.first(len))
    }

    pub(crate) async fn read_by_ring(&self, page: u32, len: usize) -> Option<Bytes> {
        let file = self.file(page).ok()?.clone();
        Some(crate::ring::read(file, offset(page), self.buffers.take(pages(len))).await?.first(len))
    }

    pub(crate) fn write(&self, page: u32, pages: &[u8]) -> io::Result<()> {
        self.file(page)?.write_all_at(pages, offset(page))
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        self.files.iter().filter_map(OnceLock::get).try_for_each(|file| file.sync_data())
    }
}
