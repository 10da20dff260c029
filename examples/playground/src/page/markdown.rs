//! Markdown as a tree for the page to build its elements from. No HTML is written or parsed, so
//! markup in the text stays text.

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TextMergeStream};
use serde_json::{Value, json};

/// Deeper elements give their children to their parent.
const MAX_DEPTH: usize = 24;

/// Each node is a string, or `[tag, attributes, ...children]`.
pub(super) fn nodes(text: &str) -> Vec<Value> {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let (mut parents, mut nodes, mut too_deep) = (Vec::new(), Vec::new(), 0);
    for event in TextMergeStream::new(Parser::new_ext(text, options)) {
        let node = match event {
            Event::Start(_) if parents.len() == MAX_DEPTH => {
                too_deep += 1;
                continue;
            }
            Event::End(_) if too_deep > 0 => {
                too_deep -= 1;
                continue;
            }
            Event::Start(tag) => {
                let (tag, attributes) = element(tag);
                parents.push(std::mem::replace(&mut nodes, vec![tag.into(), attributes]));
                continue;
            }
            Event::End(_) => {
                std::mem::replace(&mut nodes, parents.pop().unwrap_or_default()).into()
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => json!(*text),
            Event::Code(code) => json!(["code", {}, *code]),
            Event::HardBreak => json!(["br", {}]),
            Event::Rule => json!(["hr", {}]),
            Event::TaskListMarker(is_done) => json!(if is_done { "☑ " } else { "☐ " }),
            _ => json!("\n"),
        };
        nodes.push(node);
    }
    nodes
}

fn element(tag: Tag) -> (String, Value) {
    let (name, attributes) = match tag {
        Tag::Heading { level, .. } => return (level.to_string(), json!({})),
        // A picture would be loaded from the network, so it is a link too.
        Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } if is_web(&dest_url) => {
            ("a", json!({ "href": *dest_url, "target": "_blank", "rel": "noopener noreferrer" }))
        }
        Tag::CodeBlock(CodeBlockKind::Fenced(language)) => {
            ("pre", json!({ "data-language": *language }))
        }
        Tag::List(Some(start)) => ("ol", json!({ "start": start })),
        Tag::TableHead => ("tr", json!({ "class": "head" })),
        other => (name(&other), json!({})),
    };
    (name.into(), attributes)
}

fn name(tag: &Tag) -> &'static str {
    match tag {
        Tag::Paragraph | Tag::HtmlBlock => "p",
        Tag::BlockQuote(_) => "blockquote",
        Tag::CodeBlock(_) => "pre",
        Tag::List(_) => "ul",
        Tag::Item => "li",
        Tag::Table(_) => "table",
        Tag::TableRow => "tr",
        Tag::TableCell => "td",
        Tag::Emphasis => "em",
        Tag::Strong => "strong",
        Tag::Strikethrough => "del",
        _ => "span",
    }
}

fn is_web(url: &str) -> bool {
    url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_and_script_links_stay_text() {
        let tree = nodes("**a** <b onclick=x>c</b> [d](javascript:x) `e`");
        let expected = json!([
            "p",
            {},
            ["strong", {}, "a"],
            " ",
            "<b onclick=x>",
            "c",
            "</b>",
            " ",
            ["span", {}, "d"],
            " ",
            ["code", {}, "e"]
        ]);
        assert_eq!(tree, [expected]);
    }

    #[test]
    fn deep_nesting_is_flattened_and_loses_no_text() {
        let tree = json!(nodes(&format!("{}deep\n\nafter", "> ".repeat(50_000))));
        assert_eq!(tree[0].to_string().matches("blockquote").count(), MAX_DEPTH);
        assert!(tree[0].to_string().contains("deep"));
        assert_eq!(tree[1], json!(["p", {}, "after"]));
    }
}
