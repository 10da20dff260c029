//! A `Retriever` of your own, and the citations that come of it.

use copilot_kit_core::prelude::*;

struct Faq(&'static str);

#[async_trait]
impl Retriever for Faq {
    async fn retrieve(&self, query: &str, _: &Context) -> Result<Vec<Passage>> {
        let matches =
            |line: &str| query.split(' ').any(|word| word.len() > 3 && line.contains(word));
        let lines = (1..).zip(self.0.lines()).filter(|(_, line)| matches(line));
        Ok(lines
            .map(|(number, line)| Passage::new("faq.txt", line).lines(number, number))
            .collect())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let faq = Faq("We ship on weekdays.\nA refund takes five days.");
    let agent = examples_support::copilot().await?.agent("Answer from the FAQ.").retriever(faq);
    let reply = agent.run("How long does a refund take?").await?;
    println!("{reply}");
    reply.citations.iter().for_each(|citation| println!("{citation}"));
    Ok(())
}
