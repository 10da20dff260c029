//! Turns files into documents.

#[cfg(feature = "docx")]
mod docx;
#[cfg(feature = "html")]
mod html;
mod jsonl;
mod markdown;
mod outline;
#[cfg(feature = "pdf")]
mod pdf;
#[cfg(feature = "csv")]
mod table;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use copilot_kit_core::Result;

pub(crate) use self::markdown::sections as markdown;
use crate::error::blocking;
use crate::section::{Layout, Section};
use crate::{Document, MAX_FILE_BYTES, SkipCause, Skipped};

const SNIFFED_BYTES: usize = 8192;

type Loaded<T = Vec<Section>> = Result<T, SkipCause>;

impl Document {
    /// Reads the contents of a file, such as an upload, in the format that `name` ends with.
    ///
    /// `name` becomes the id and the source, and without its extension the title. A name of no
    /// known format is read as text. A large PDF takes seconds, so a server calls this in
    /// `spawn_blocking`. Fails with [`RagError::Unreadable`](crate::RagError::Unreadable).
    pub fn from_bytes(name: &str, bytes: impl AsRef<[u8]>) -> Result<Self> {
        Ok(parse(name, bytes.as_ref()).map_err(|cause| Skipped { name: name.into(), cause })?)
    }

    /// Reads a file, as [`from_bytes`](Self::from_bytes) does with `path` as the name.
    pub async fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        blocking(move || {
            let name = path.to_string_lossy();
            let document = read(&path).and_then(|bytes| parse(&name, &bytes));
            Ok(document.map_err(|cause| Skipped { name: name.into(), cause })?)
        })
        .await
    }
}

/// Reads a file, unless its size or its first bytes show that it is of no use.
pub(crate) fn read(path: &Path) -> Loaded<Vec<u8>> {
    let mut file = File::open(path)?;
    if file.metadata()?.len() > MAX_FILE_BYTES as u64 {
        return Err(SkipCause::TooLarge);
    }
    let mut bytes = Vec::new();
    file.by_ref().take(SNIFFED_BYTES as u64).read_to_end(&mut bytes)?;
    if !matches!(&*extension(path), "pdf" | "docx") && is_binary(&bytes) {
        return Err(SkipCause::Binary);
    }
    file.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn parse(name: &str, bytes: &[u8]) -> Loaded<Document> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(SkipCause::TooLarge);
    }
    let path = Path::new(name);
    // A fault in a parser must cost one file, not the folder.
    let sections = std::panic::catch_unwind(|| sections(&extension(path), bytes))
        .unwrap_or_else(|_| Err(SkipCause::Malformed("its parser failed on it".into())))?;
    let title = path.file_stem().unwrap_or_default().to_string_lossy();
    let document = Document::of(name, sections).source(name).title(title);
    if document.bytes() > MAX_FILE_BYTES {
        return Err(SkipCause::TooLarge);
    }
    if document.is_blank() { Err(SkipCause::NoText) } else { Ok(document) }
}

fn sections(extension: &str, bytes: &[u8]) -> Loaded {
    // Where a format's feature is on, its first arm hides its second.
    #[allow(unreachable_patterns)]
    match extension {
        _ if bytes.is_empty() => Err(SkipCause::NoText),
        #[cfg(feature = "pdf")]
        "pdf" => pdf::sections(bytes),
        "pdf" => Err(SkipCause::Feature("pdf")),
        #[cfg(feature = "docx")]
        "docx" => docx::sections(bytes),
        "docx" => Err(SkipCause::Feature("docx")),
        #[cfg(feature = "html")]
        "html" | "htm" | "xhtml" => Ok(html::sections(&decode(bytes)?)),
        "html" | "htm" | "xhtml" => Err(SkipCause::Feature("html")),
        #[cfg(feature = "csv")]
        "csv" | "tsv" => table::sections(&decode(bytes)?),
        "csv" | "tsv" => Err(SkipCause::Feature("csv")),
        "md" | "markdown" | "mdx" => Ok(markdown(&decode(bytes)?)),
        "jsonl" | "ndjson" => jsonl::sections(&decode(bytes)?),
        "" | "txt" | "text" | "rst" | "adoc" | "org" | "tex" => {
            Ok(vec![Section::whole(decode(bytes)?, Layout::Prose)])
        }
        _ => Ok(vec![Section::whole(decode(bytes)?, Layout::Lines)]),
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Text may hold a stray NUL, but not several, and not among bytes that are no UTF-8.
fn is_binary(bytes: &[u8]) -> bool {
    let start = &bytes[..bytes.len().min(SNIFFED_BYTES)];
    let nuls = start.iter().filter(|byte| **byte == 0).count();
    let is_utf8 = || str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none());
    encoding_rs::Encoding::for_bom(bytes).is_none() && (nuls > 2 || nuls > 0 && !is_utf8())
}

/// Decodes UTF-8, or UTF-16 after its byte order mark, and ends every line with `\n`.
pub(crate) fn decode(bytes: &[u8]) -> Loaded<String> {
    if is_binary(bytes) {
        return Err(SkipCause::Binary);
    }
    match encoding_rs::UTF_8.decode(bytes) {
        (_, _, true) => Err(SkipCause::Encoding),
        (text, ..) => Ok(text.replace("\r\n", "\n").replace('\r', "\n").replace('\0', "")),
    }
}
