//! Prints the text that an index would get from a file: `file_text report.pdf`.

use copilot_kit_core::Result;
use copilot_kit_rag::Document;

#[tokio::main]
async fn main() -> Result<()> {
    println!("{}", Document::read(examples_support::argument_or("README.md")).await?.text());
    Ok(())
}
