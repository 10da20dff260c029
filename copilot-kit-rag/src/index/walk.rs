//! Lists the files of a folder.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ignore::WalkBuilder;

use crate::backend::embedded::is_index;
use crate::{SkipCause, Skipped};

/// File times are coarse: a file this new can change again and keep its time.
const SETTLED: Duration = Duration::from_secs(2);

pub(super) struct File {
    pub(super) path: PathBuf,
    /// Its path within the folder, with `/` between the parts. A lone file has its name.
    pub(super) name: String,
    pub(super) bytes: usize,
    pub(super) stamp: Option<String>,
}

/// The files under `root`, which is canonical, in the order of their names.
pub(super) fn walk(root: &Path) -> Vec<Result<File, Skipped>> {
    let now = SystemTime::now();
    let base = if root.is_dir() { root } else { root.parent().unwrap_or(root) };
    let name = |path: &Path| {
        let parts = path.strip_prefix(base).unwrap_or(path).iter();
        parts.map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
    };
    // Outside a repository the folder's own ignore files count, and none above it: a home folder
    // may well ignore everything.
    let in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    let mut walk = WalkBuilder::new(root);
    walk.require_git(in_repository).parents(in_repository).git_global(false);
    walk.filter_entry(|entry| {
        !(entry.file_type().is_some_and(|it| it.is_dir()) && is_index(entry.path()))
    });

    let (mut files, mut links) = (Vec::new(), Vec::new());
    for entry in walk.sort_by_file_name(Ord::cmp).build() {
        match entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path()))) {
            Ok((metadata, path)) if metadata.is_file() => {
                let (bytes, stamp) = (metadata.len() as usize, stamp(&metadata, now));
                files.push(Ok(File { name: name(&path), path, bytes, stamp }));
            }
            Ok((metadata, path)) if metadata.is_symlink() => links.push(path),
            Ok(_) => {}
            Err(error) => {
                let cause = match error.io_error() {
                    Some(io) => SkipCause::Io(io.kind().to_string()),
                    None => SkipCause::Malformed(error.to_string()),
                };
                files.push(Err(Skipped { name: name(path_of(&error).unwrap_or(root)), cause }));
            }
        }
    }
    // What a link within the folder points to is found under its own name.
    links.retain(|link| !link.canonicalize().is_ok_and(|target| target.starts_with(root)));
    files
        .extend(links.iter().map(|link| Err(Skipped { name: name(link), cause: SkipCause::Link })));
    files
}

fn path_of(error: &ignore::Error) -> Option<&Path> {
    match error {
        ignore::Error::WithPath { path, .. } => Some(path),
        ignore::Error::WithDepth { err, .. } => path_of(err),
        _ => None,
    }
}

fn stamp(metadata: &Metadata, now: SystemTime) -> Option<String> {
    let modified = metadata.modified().ok()?;
    // Tools that copy files keep their modification times. No tool can keep this one.
    #[cfg(unix)]
    let changed = {
        use std::os::unix::fs::MetadataExt;
        let since = Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec() as u32);
        SystemTime::UNIX_EPOCH + since
    };
    #[cfg(not(unix))]
    let changed = modified;
    let nanoseconds =
        |time: SystemTime| Some(time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_nanos());
    now.duration_since(changed).ok().filter(|age| *age > SETTLED)?;
    Some(format!("{} {} {}", metadata.len(), nanoseconds(modified)?, nanoseconds(changed)?))
}
