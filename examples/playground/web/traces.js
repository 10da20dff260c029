// A run's trace as a waterfall, and the panel that lists the services and the recent runs.

import { call } from "./api.js";
import { bar, button, count, duration, fill, h, header, hint, latest } from "./dom.js";

const KINDS = { invoke_agent: "agent", chat: "model", execute_tool: "call", retrieval: "search" };
const kind = (span) => KINDS[span.attributes["gen_ai.operation.name"]] ?? "http";
const tokens = (span, way) => Number(span.attributes[`gen_ai.usage.${way}_tokens`] ?? 0);

/** The outermost span ends a moment after its response does, so this waits for it. */
async function load({ id, parent }) {
  for (let tries = 1; ; tries++) {
    const spans = await call("GET", `/playground/traces/${id}`).catch(() => []);
    if (!parent || tries === 12 || spans.some((span) => span.parent === parent)) return spans;
    await new Promise((resolve) => setTimeout(resolve, 40 * tries));
  }
}

function waterfall(spans) {
  spans.sort((a, b) => a.start - b.start);
  const [start, end] = [spans[0].start, Math.max(...spans.map((span) => span.end))];
  const at = (time) => (time - start) / (end - start || 1);
  const ids = new Set(spans.map((span) => span.id));
  const children = Map.groupBy(spans, (span) => (ids.has(span.parent) ? span.parent : null));
  const rows = (parent, depth) =>
    (children.get(parent) ?? []).map((span) => {
      const used =
        kind(span) === "model" && h("span.tokens", {}, `${tokens(span, "input")} → ${tokens(span, "output")}`);
      const label = h(
        "span.label",
        {},
        h("span.name", { title: span.name }, span.name),
        used,
        h("span.time", {}, duration((span.end - span.start) / 1000)),
      );
      label.style.paddingLeft = `${depth * 10}px`;
      const fields = Object.entries(span.attributes).filter(([key]) => !/^(code|thread)\.|^target$|_ns$/.test(key));
      const summary = h("summary", {}, label, bar(at(span.start), at(span.end), span.failed ? "failed" : kind(span)));
      return [
        h(
          "details.span",
          {},
          summary,
          h(
            "dl",
            {},
            fields.map(([key, value]) => [h("dt", {}, key), h("dd", {}, String(value))]),
          ),
        ),
        rows(span.id, depth + 1),
      ];
    });
  const calls = spans.filter((span) => kind(span) === "model");
  const total = (way) => calls.reduce((sum, span) => sum + tokens(span, way), 0).toLocaleString("en");
  const figure = (value, label) => h("div", {}, h("b", {}, value), h("small", {}, label));
  return [
    h(
      "div.figures",
      {},
      figure(duration((end - start) / 1000), "total"),
      figure(total("input"), "tokens in"),
      figure(total("output"), "tokens out"),
    ),
    rows(null, 0),
  ];
}

export function drawTrace(spans) {
  const body = spans?.length
    ? waterfall(spans)
    : hint(spans ? "No trace is kept of this run." : "Each run's trace appears here, with its time and tokens.");
  fill(document.getElementById("trace"), h("h2", {}, "Trace"), body);
}

export const showTrace = latest(load, drawTrace);

export function traces() {
  const [services, runs] = [h("ul.rows"), h("ul.rows.runs")];
  const service = ({ name, url }) =>
    h(
      "li",
      {},
      h("div", {}, h("b", {}, name)),
      name !== "mcp_server" && h("a", { href: `/${name}/openapi/v1.json`, target: "_blank" }, "OpenAPI"),
      h("code", {}, url),
    );
  const run = ({ id, name, start, end, tokens, failed }) =>
    h(
      "li",
      {},
      h(
        "div",
        {},
        button(name, () => showTrace({ id }), "link"),
      ),
      failed && h("span.pill.failed", {}, "failed"),
      h(
        "small",
        {},
        `${count(tokens, "token")} · ${duration((end - start) / 1000)} · ${new Date(start / 1000).toLocaleTimeString()}`,
      ),
    );
  const refresh = latest(
    () => Promise.all([call("GET", "/playground/status"), call("GET", "/playground/traces")]),
    ([status, recent]) => {
      fill(services, status.services.map(service));
      fill(runs, recent.length ? recent.map(run) : hint("No run has been made yet."));
    },
  );
  const card = (title, list) => h("section.card", {}, h("h2", {}, title), list);
  const top = header(
    "Runs",
    "The last hundred runs, from this page or from any other client.",
    button("Refresh", refresh),
  );
  return { children: [top, h("div.stage.stack", {}, card("Services", services), card("Recent runs", runs))], refresh };
}
