//! Tantivy's folder, with a commit that waits for the disk four times and not eighteen.
//!
//! Tantivy syncs each of a segment's files in turn, and before each a list of its files. Here the
//! files are synced together, and the list is read off the folder.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tantivy::Directory;
use tantivy::directory::error::{DeleteError, LockError, OpenReadError, OpenWriteError};
use tantivy::directory::{
    AntiCallToken, DirectoryLock, FileHandle, Lock, MmapDirectory, TerminatingWrite, WatchCallback,
    WatchHandle, WritePtr,
};
use tantivy::index::SegmentId;

/// Tantivy's list of the files that it may delete once no segment needs them.
const MANAGED: &str = ".managed.json";
const SYNCED_AT_ONCE: usize = 16;

#[derive(Clone, Debug)]
pub(super) struct Folder {
    path: PathBuf,
    inner: MmapDirectory,
    /// Files that are written, and may not be on the disk yet.
    unsynced: Arc<Mutex<Vec<File>>>,
}

impl Folder {
    pub(super) fn open(path: &Path) -> tantivy::Result<Self> {
        Ok(Self { path: path.into(), inner: MmapDirectory::open(path)?, unsynced: Arc::default() })
    }

    /// The names of the segments' files, as JSON.
    fn managed(&self) -> io::Result<Vec<u8>> {
        let mut names = Vec::new();
        for entry in self.path.read_dir()? {
            names.extend(entry?.file_name().into_string().ok().filter(|name| {
                name.split_once('.').is_some_and(|(id, _)| SegmentId::from_uuid_string(id).is_ok())
            }));
        }
        Ok(serde_json::to_vec(&names)?)
    }
}

impl Directory for Folder {
    fn open_write(&self, path: &Path) -> Result<WritePtr, OpenWriteError> {
        let file = File::create_new(self.path.join(path));
        let file = file.map_err(|error| OpenWriteError::wrap_io_error(error, path.into()))?;
        Ok(BufWriter::new(Box::new(NewFile { file, unsynced: self.unsynced.clone() })))
    }

    /// Tantivy calls this before it writes the list of segments that makes a commit.
    fn sync_directory(&self) -> io::Result<()> {
        let mut unsynced = self.unsynced.lock();
        for files in std::mem::take(&mut *unsynced).chunks(SYNCED_AT_ONCE) {
            std::thread::scope(|scope| {
                let sync = |file| {
                    std::thread::Builder::new().spawn_scoped(scope, move || File::sync_data(file))
                };
                let syncs = files.iter().map(sync).collect::<io::Result<Vec<_>>>()?;
                syncs.into_iter().try_for_each(|sync| sync.join().or(Err(io::ErrorKind::Other))?)
            })?;
        }
        self.inner.sync_directory()
    }

    fn atomic_read(&self, path: &Path) -> Result<Vec<u8>, OpenReadError> {
        if path != MANAGED {
            return self.inner.atomic_read(path);
        }
        self.managed().map_err(|error| OpenReadError::wrap_io_error(error, path.into()))
    }

    fn atomic_write(&self, path: &Path, data: &[u8]) -> io::Result<()> {
        if path == MANAGED { Ok(()) } else { self.inner.atomic_write(path, data) }
    }

    fn get_file_handle(&self, path: &Path) -> Result<Arc<dyn FileHandle>, OpenReadError> {
        self.inner.get_file_handle(path)
    }

    fn delete(&self, path: &Path) -> Result<(), DeleteError> {
        self.inner.delete(path)
    }

    fn exists(&self, path: &Path) -> Result<bool, OpenReadError> {
        self.inner.exists(path)
    }

    fn acquire_lock(&self, lock: &Lock) -> Result<DirectoryLock, LockError> {
        self.inner.acquire_lock(lock)
    }

    fn watch(&self, callback: WatchCallback) -> tantivy::Result<WatchHandle> {
        self.inner.watch(callback)
    }
}

struct NewFile {
    file: File,
    unsynced: Arc<Mutex<Vec<File>>>,
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl TerminatingWrite for NewFile {
    fn terminate_ref(&mut self, _: AntiCallToken) -> io::Result<()> {
        self.unsynced.lock().push(self.file.try_clone()?);
        Ok(())
    }
}
