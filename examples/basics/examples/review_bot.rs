//! `review_bot DIR` reads a diff on stdin, and prints its findings as JSON.
//!
//!     git diff main | cargo run --example review_bot -- .

use copilot_kit_core::Folder;
use copilot_kit_core::prelude::*;
use tokio::io::AsyncReadExt;

/// Whatever is larger is refused unread. A smaller diff can still be over the model's token limit.
const MAX_DIFF_BYTES: usize = 1 << 20;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Review {
    findings: Vec<Finding>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Finding {
    /// The path from the repository's root.
    file: String,
    /// The line in the new version.
    line: u32,
    severity: Severity,
    /// What is wrong, and how to fix it.
    message: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Note,
    Warning,
    Error,
}

#[tokio::main]
async fn main() -> Result<()> {
    let dir = std::env::args_os().nth(1).ok_or(Error::invalid("usage: review_bot DIR < DIFF"))?;
    let repository = Folder::open(dir)?;
    let mut diff = Vec::new();
    tokio::io::stdin().take(MAX_DIFF_BYTES as u64 + 1).read_to_end(&mut diff).await?;
    if diff.len() > MAX_DIFF_BYTES {
        return Err(Error::invalid(format!(
            "the diff is over the limit of {MAX_DIFF_BYTES} bytes"
        )));
    }

    let mut review = Review::default();
    if !diff.trim_ascii().is_empty() {
        let instructions =
            "Review this diff. Read the code around it, and report only real defects.";
        let reviewer = examples_support::copilot().await?.agent(instructions).tools(repository);
        review = reviewer.extract(&*String::from_utf8_lossy(&diff)).await?;
    }
    println!("{}", serde_json::to_string_pretty(&review)?);
    Ok(())
}
