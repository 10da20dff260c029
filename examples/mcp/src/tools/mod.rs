//! The playground's three tools: `get_weather`, `calculate` and `get_current_time`.

mod arithmetic;
mod time;
mod weather;

use copilot_kit_core::ToolOutput;
use copilot_kit_core::prelude::*;

/// The tools with results in JSON, as the chat API has them.
pub fn local() -> Vec<Tool> {
    all(Form::Json)
}

/// The tools with results in a line of text, as the MCP server has them.
pub fn mcp() -> Vec<Tool> {
    all(Form::Text)
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Json,
    Text,
}

fn all(form: Form) -> Vec<Tool> {
    vec![
        tool(
            "get_weather",
            "Get the weather in a city, from made-up data",
            move |ask| async move { weather::report(ask, form) },
        ),
        tool("calculate", "Calculate an arithmetic expression", move |ask| async move {
            arithmetic::calculate(ask, form)
        }),
        tool("get_current_time", "Get the current time in a time zone", move |ask| async move {
            time::now(ask, form)
        }),
    ]
}

impl Form {
    fn error(self, why: String) -> ToolOutput {
        ToolOutput::error(if self == Self::Json {
            json!({ "error": why }).to_string()
        } else {
            why
        })
    }
}
