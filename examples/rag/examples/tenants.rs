//! One index for several customers, with no agent: each finds its own documents and the shared ones.

use copilot_kit_core::{Owner, Result};
use copilot_kit_rag::{Document, Filter, Index};

#[tokio::main]
async fn main() -> Result<()> {
    let index = Index::builder().keywords_only().in_memory().await?;
    let terms = Document::new("terms", "Refunds take five days.");
    index.for_everyone().add(terms.meta("year", 2026)).await?;
    for (tenant, days) in [("acme", 30), ("globex", 90)] {
        let contract =
            Document::new("contract", format!("You may ask for a refund for {days} days."));
        index.of(Owner::tenant(tenant)).add(contract.meta("year", 2025)).await?;
    }

    let acme = index.of(Owner::tenant("acme")).filter(Filter::gte("year", 2025));
    for passage in acme.search("refund").await? {
        println!("{passage}: {}", passage.text);
    }
    Ok(())
}
