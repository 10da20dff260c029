// The frame around the panels: which one shows, and the health of the services.

import { agents } from "./agents.js";
import { call } from "./api.js";
import { chat } from "./chat.js";
import { documents } from "./documents.js";
import { attempt, fill, h } from "./dom.js";
import { mcp } from "./mcp.js";
import { memory } from "./memory.js";
import { drawTrace, traces } from "./traces.js";

const HEALTH_EVERY_MS = 5000;
const PANELS = {
  chat: ["Chat", chat],
  documents: ["Documents", documents],
  mcp: ["MCP tools", mcp],
  agents: ["Agents", agents],
  memory: ["Memory", memory],
  runs: ["Runs", traces],
};

const [main, nav, health] = ["main", "nav", "#health"].map((selector) => document.querySelector(selector));
const built = new Map();

/** A panel is built when it is first shown, and then keeps its state. */
async function show() {
  const wanted = location.hash.slice(1);
  const name = Object.hasOwn(PANELS, wanted) ? wanted : "chat";
  for (const link of nav.children) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  for (const panel of main.querySelectorAll(".panel")) panel.hidden = panel.dataset.name !== name;
  document.getElementById("passage").hidden = true;
  if (!built.has(name)) {
    const element = main.appendChild(h("section.panel", { "data-name": name }));
    built.set(
      name,
      Promise.resolve(PANELS[name][1]()).then((panel) => (fill(element, panel.children), panel)),
    );
  }
  await (await built.get(name)).refresh?.();
}

async function watch(known) {
  const status = await call("GET", "/playground/status").catch(() => known);
  const row = async ({ name, url }) => {
    const state = await fetch(`/${name}/health`).then(
      (response) => (response.ok ? "up" : "down"),
      () => "down",
    );
    return h(
      "li",
      { "data-state": state, title: url },
      h("i"),
      name,
      h("small", {}, state === "up" ? new URL(url).port : "down"),
    );
  };
  if (status) {
    const { model, notices, services, sessions } = status;
    const rows = await Promise.all(services.map(row));
    const figure = (label, value) => h("li", {}, label, h("small", { title: value }, value));
    fill(
      health,
      h("h2", {}, "Services"),
      h("ul", {}, rows),
      h("ul", {}, figure("Model", model), figure("Live sessions", sessions.busy + sessions.hot)),
    );
    const words = (notice) => notice.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
    if (!known) main.prepend(...notices.map((notice) => h("p.notice", {}, words(notice))));
  }
  setTimeout(watch, HEALTH_EVERY_MS, status);
}

fill(
  nav,
  Object.entries(PANELS).map(([name, [label]]) => h("a", { href: `#${name}` }, label)),
);
addEventListener("hashchange", () => attempt(show));
drawTrace();
attempt(show);
watch();
