//! Answers a question from a folder or a file, and lists the sources.
//!
//!     cargo run --release --example ask -- docs "How do I add a tool?"

use std::io::Write;
use std::path::Path;

use copilot_kit_core::prelude::*;
use copilot_kit_rag::{Index, IndexProgress, LocalEmbedder};
use indicatif::{ProgressBar, ProgressStyle};

const INSTRUCTIONS: &str =
    "Answer from the passages, and cite them. If they do not hold the answer, say so.";

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let words: Vec<_> = arguments.iter().skip(1).map(|word| word.to_string_lossy()).collect();
    let question = words.join(" ");
    if question.trim().is_empty() {
        return Err(Error::invalid("usage: ask PATH QUESTION"));
    }
    let path = Path::new(&arguments[0]);
    path.metadata().map_err(|error| Error::invalid(format!("{}: {error}", path.display())))?;

    let copilot = examples_support::copilot().await?;
    let agent = copilot.agent(INSTRUCTIONS).retriever(index(path).await?);

    let (mut events, mut out) = (agent.stream(question), std::io::stdout());
    while let Some(event) = events.try_next().await? {
        match event.kind {
            EventKind::Text { delta, .. } => write!(out, "{delta}")?,
            EventKind::Discarded { .. } => writeln!(out, "\n(the model starts over)")?,
            EventKind::Done { reply } if reply.citations.is_empty() => {
                writeln!(out, "\n\nNo sources were cited.")?;
            }
            EventKind::Done { reply } => {
                writeln!(out, "\n\nSources:")?;
                for citation in &reply.citations {
                    let heading = citation.passage.heading.as_ref();
                    writeln!(
                        out,
                        "{citation}{}",
                        heading.map_or("".into(), |it| format!(" ({it})"))
                    )?;
                }
            }
            _ => {}
        }
        out.flush()?;
    }
    Ok(())
}

/// `Index::from_path(path)`, with a progress bar, and on keywords if the model cannot be had.
async fn index(path: &Path) -> Result<Index> {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} files{msg}");
    let bar = ProgressBar::new(0).with_style(style.map_err(Error::other)?);
    bar.set_prefix("Loading the embedding model");
    let builder = match LocalEmbedder::new().await {
        Ok(embedder) => Index::builder().embedder(embedder),
        Err(error) => {
            bar.suspend(|| eprintln!("Searching by keywords only, because {error}"));
            Index::builder().keywords_only()
        }
    };
    bar.set_prefix("Indexing");
    let shown = bar.clone();
    let index = builder.on_progress(move |progress| show(&shown, progress)).from_path(path).await;
    bar.finish_and_clear();
    index
}

fn show(bar: &ProgressBar, progress: IndexProgress) {
    if let Some(skipped) = progress.skipped {
        bar.suspend(|| eprintln!("Skipped {skipped}"));
    }
    bar.set_length(progress.total.unwrap_or(0) as u64);
    bar.set_position(progress.done as u64);
    if progress.embedded > 0 {
        bar.set_message(format!(", {} passages", progress.embedded));
    }
}
