// The agents panel: a team's run, drawn from its events as they come.

import { events, newTrace } from "./api.js";
import { button, fill, form, h, header, hint, submit } from "./dom.js";
import { Markdown } from "./markdown.js";
import { toolCard } from "./thread.js";
import { showTrace } from "./traces.js";

const SVG = "http://www.w3.org/2000/svg";
const PATTERNS = {
  orchestrator: {
    field: "goal",
    decider: ["Planner", "Splits the goal into sub-tasks"],
    sample:
      "Report the weather in Tokyo, calculate 3 * (180 + 45) for the hotel, and tell the current time in Asia/Tokyo.",
  },
  coordinator: {
    field: "task",
    decider: ["Router", "Picks one specialist"],
    sample: "Calculate 1200 * 1.07, and analyse the numbers.",
  },
};

/** One agent's part in a run. */
class Member {
  #state = h("span.pill");
  #body = h("div.work");
  #messages = new Map();
  #tools = new Map();

  constructor(name, about, needs = []) {
    this.needs = needs;
    this.element = h(
      "article.card.member",
      {},
      h("div.title", {}, h("b", {}, name), this.#state),
      h("small", {}, about),
      this.#body,
    );
    this.mark("waiting");
  }

  mark(state, error) {
    this.state = this.element.dataset.state = state;
    fill(this.#state, state).className = `pill ${state}`;
    if (error && !this.#body.querySelector(".error")) this.#body.append(h("p.error", {}, error));
  }

  note(text) {
    this.#body.append(h("p", {}, text));
  }

  apply(event) {
    switch (event.type) {
      case "started":
        return this.mark("running");
      case "finished":
        return this.mark(event.error ? "failed" : "done", event.error);
      case "text":
        if (!this.#messages.has(event.message)) {
          this.#body.append(this.#messages.set(event.message, new Markdown()).get(event.message).element);
        }
        return this.#messages.get(event.message).add(event.delta);
      case "discarded":
        return this.#messages.get(event.message)?.element.remove();
      case "tool_call":
        return this.#body.append(this.#tools.set(event.call.id, toolCard(event.call)).get(event.call.id).element);
      case "tool_result":
        return this.#tools.get(event.call_id)?.end(event);
    }
  }
}

/** The members in rows, each under those that it needs, with a line from each of those. */
class Flow {
  #lines = document.createElementNS(SVG, "svg");
  element = h("div.flow", {}, this.#lines);
  #members = [];
  #rows = [];
  #byName = new Map();
  #byTask = new Map();
  #byPath = new Map();
  #observer = new ResizeObserver(() => this.#connect());

  constructor([name, about]) {
    this.decider = this.#add(new Member(name, about));
    this.#byName.set(name, this.decider);
  }

  #add(member) {
    member.row = Math.max(-1, ...member.needs.map((other) => other.row)) + 1;
    (this.#rows[member.row] ??= this.element.appendChild(h("div.row"))).append(member.element);
    this.#members.push(member);
    this.#observer.observe(member.element);
    return member;
  }

  #connect() {
    const origin = this.element.getBoundingClientRect();
    const point = ({ element }, side) => {
      const box = element.getBoundingClientRect();
      return [box.left + box.width / 2 - origin.left, box[side] - origin.top];
    };
    const line = (from, to) => {
      const [[x1, y1], [x2, y2]] = [point(from, "bottom"), point(to, "top")];
      const curve = document.createElementNS(SVG, "path");
      curve.setAttribute("d", `M${x1} ${y1}V${y2 - 40}C${x1} ${y2 - 10} ${x2} ${y2 - 30} ${x2} ${y2}`);
      curve.setAttribute("class", to.state);
      return curve;
    };
    fill(
      this.#lines,
      this.#members.map((to) => to.needs.map((from) => line(from, to))),
    );
  }

  #plan({ tasks, fallback }) {
    const place = ({ id, agent, description, after }) => {
      if (!this.#byTask.has(id)) {
        const needs = after.map((id) => place(tasks.find((task) => task.id === id)));
        this.#byTask.set(id, this.#add(new Member(agent, description, needs.length ? needs : [this.decider])));
      }
      return this.#byTask.get(id);
    };
    if (fallback) this.decider.note(`Fell back, because ${fallback}`);
    this.#byName.set("Editor", this.#add(new Member("Editor", "Merges the results", tasks.map(place))));
  }

  apply(event) {
    const { name, value, path = "" } = event;
    if (name === "plan") this.#plan(value);
    else if (name === "task_started") this.#byPath.set(value.path, this.#byTask.get(value.task.id));
    else if (name === "task_finished") this.#byTask.get(value.id).mark(value.error ? "failed" : "done", value.error);
    else if (name === "route")
      this.#byName.set(value.agent, this.#add(new Member(value.agent, value.reason, [this.decider])));
    else {
      const [, worker] = [...this.#byPath].find(([start]) => `${path}/`.startsWith(`${start}/`)) ?? [];
      (worker ?? this.#byName.get(event.agent))?.apply(event);
    }
    if (event.type !== "text") this.#connect();
  }

  stop() {
    this.#members
      .filter(({ state }) => state === "running" || state === "waiting")
      .forEach((member) => member.mark("stopped"));
    this.#connect();
  }
}

export function agents() {
  const stage = h("div.stage", {}, hint("Run the goal to watch the team take it apart."));
  const goal = h(
    "textarea",
    { name: "goal", rows: 1, required: true, "aria-label": "Goal" },
    PATTERNS.orchestrator.sample,
  );
  const tools = h("input", { type: "checkbox", checked: true });
  const onchange = () => {
    if (Object.values(PATTERNS).some(({ sample }) => sample === goal.value))
      goal.value = PATTERNS[pattern.value].sample;
  };
  const option = (value) => h("option", { value }, value[0].toUpperCase() + value.slice(1));
  const pattern = h("select", { "aria-label": "Pattern", onchange }, Object.keys(PATTERNS).map(option));
  let running;
  const [start, stop] = [submit("Run"), button("Stop", () => running.abort())];
  stop.hidden = true;

  async function run() {
    const { field, decider } = PATTERNS[pattern.value];
    const [flow, trace] = [new Flow(decider), newTrace()];
    [running, start.hidden, stop.hidden] = [new AbortController(), true, false];
    fill(stage, flow.element);
    try {
      const [url, body] = [
        `/agents_api/api/agents/${pattern.value}/events`,
        { [field]: goal.value, tools: tools.checked },
      ];
      for await (const event of events(url, body, { ...trace, signal: running.signal })) flow.apply(event);
    } catch (error) {
      flow.stop();
      if (!running.signal.aborted) stage.append(h("p.error", {}, error.message));
    }
    [start.hidden, stop.hidden] = [false, true];
    showTrace(trace);
  }

  const top = header(
    "Agents",
    "A team works on one goal, side by side.",
    h("label.check", {}, tools, "Tools"),
    pattern,
  );
  return { children: [top, form("composer.top", run, goal, start, stop), stage] };
}
