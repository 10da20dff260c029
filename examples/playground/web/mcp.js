// The MCP panel: call a server's tools yourself, or let an agent.

import { call, newTrace, path } from "./api.js";
import { button, fill, form, h, header, input, submit } from "./dom.js";
import { Thread } from "./thread.js";
import { showTrace } from "./traces.js";

const API = "/mcp_api/api/mcp";

function card({ name, description, inputSchema: { properties, required = [] } }) {
  const result = h("pre.result");
  const field = ([key, schema]) =>
    input(key, key, {
      required: required.includes(key),
      title: schema.description,
      value: schema.type === "string" && schema.default,
    });
  const send = async (values) => {
    const typed = ([key, text]) => [key, [properties[key].type].flat().includes("string") ? text : JSON.parse(text)];
    const given = Object.fromEntries(
      Object.entries(values)
        .filter(([, text]) => text)
        .map(typed),
    );
    const trace = newTrace();
    const { text, isError } = await call("POST", API + path`/tools/${name}`, { arguments: given }, trace);
    fill(result, text).classList.toggle("error", isError);
    showTrace(trace);
  };
  const fields = h("div.line", {}, Object.entries(properties).map(field), submit("Call"));
  return form("card.stack", send, h("code", {}, h("b", {}, name)), h("small", {}, description), fields, result);
}

export function mcp() {
  const shelf = h("div.shelf");
  let shown;
  async function refresh() {
    try {
      const { tools, mcpServerEndpoint } = await call("GET", `${API}/tools`);
      if (shown === JSON.stringify(tools)) return;
      const described = await Promise.all(tools.map(({ name }) => call("GET", API + path`/tools/${name}`)));
      fill(shelf, h("small", {}, "From ", h("code", {}, mcpServerEndpoint)), described.map(card));
      shown = JSON.stringify(tools);
    } catch (error) {
      shown = null;
      fill(shelf, h("p.error", {}, error.message), button("Try again", refresh));
    }
  }
  const thread = new Thread({
    base: API,
    placeholder: "Ask for something that needs a tool",
    open: () => call("POST", `${API}/sessions`, {}),
    welcome: () => [
      "This agent's tools run in the MCP server. The trace follows each call into it.",
      "What is the weather in Berlin?",
      "Calculate 2 * (17 + 4)",
    ],
  });
  const top = header(
    "MCP tools",
    "A server's tools, called by hand or by an agent.",
    button("New chat", () => thread.reset()),
  );
  return { children: [top, h("div.split", {}, shelf, thread.element)], refresh };
}
