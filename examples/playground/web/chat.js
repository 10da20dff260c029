// The chat panel: one conversation, with tools, memory or a template.

import { call, path, user } from "./api.js";
import { button, fill, h, header } from "./dom.js";
import { Thread } from "./thread.js";

const API = "/chat_api/api";
const TOOL_PROMPTS = [
  "What is the weather in Tokyo?",
  "Calculate (12.5 * 8) + 40",
  "What is the current time in Europe/Istanbul?",
];

export async function chat() {
  const kinds = {
    Tools: { group: "tools", welcome: ["The assistant has three tools, and calls them as it needs.", ...TOOL_PROMPTS] },
    "Tools, with approval": {
      group: "tools",
      body: { approval: true },
      welcome: [
        "Each tool call pauses the turn until you answer. The pause is stored, so it outlasts a restart.",
        ...TOOL_PROMPTS,
      ],
    },
    Memory: {
      group: "memory",
      body: { learn: true },
      welcome: [
        "Tell it about yourself, then ask in a new chat. The Memory panel shows what it keeps.",
        "I play the cello. Mara lives in Lisbon since 2021.",
        "Which instrument do I play?",
      ],
    },
    Plain: {
      group: "chat",
      welcome: ["A conversation with no tools and no memory.", "Explain ownership in Rust, with one example."],
    },
  };
  const templates = await call("GET", `${API}/prompts/templates`);
  for (const { name, description, parameters, fewShotExamples } of templates) {
    const welcome = [`${description}.`, ...fewShotExamples.map((example) => example.user)];
    kinds[name] = { group: "prompts", body: { templateName: name }, parameters, welcome };
  }

  const saved = JSON.parse(sessionStorage.getItem("chat")) ?? {};
  const options = (label, names) =>
    h(
      "optgroup",
      { label },
      names.map((name) => h("option", { selected: name === saved.kind }, name)),
    );
  const names = Object.keys(kinds);
  const select = h(
    "select",
    { "aria-label": "Assistant", onchange: () => (showSettings(), restart()) },
    options(
      "Assistants",
      names.filter((name) => !kinds[name].parameters),
    ),
    options(
      "Templates",
      names.filter((name) => kinds[name].parameters),
    ),
  );
  const kind = () => kinds[select.value];

  const settings = h("div.settings", { onchange: () => restart() });
  const values = () => Object.fromEntries([...settings.querySelectorAll("input")].map((box) => [box.name, box.value]));
  function showSettings(given) {
    const fields = given ?? (kind().group === "memory" ? { user: user.get() } : (kind().parameters ?? {}));
    fill(
      settings,
      Object.entries(fields).map(([name, value]) => h("label", {}, name, h("input", { name, value }))),
    );
  }

  async function open() {
    const { group, body } = kind();
    const chosen = { memory: { userId: values().user }, prompts: { parameters: values() } }[group];
    const session = await call("POST", `${API}/${group}/sessions`, { ...body, ...chosen });
    if (session.userId) user.set(session.userId);
    sessionStorage.setItem("chat", JSON.stringify({ kind: select.value, values: values(), id: session.sessionId }));
    return session;
  }

  function restart() {
    sessionStorage.removeItem("chat");
    return thread.reset();
  }

  showSettings(saved.values);
  const thread = new Thread({
    base: `${API}/chat`,
    placeholder: "Send a message",
    open,
    welcome: () => kind().welcome,
  });
  const stored = saved.id && (await call("GET", API + path`/chat/${saved.id}/transcript`).catch(() => null));
  if (stored) thread.restore(saved.id, stored);
  const top = header(
    "Chat",
    "Streaming replies, tool calls, approvals, templates and memory.",
    select,
    button("New chat", restart),
  );
  return { children: [top, settings, thread.element] };
}
