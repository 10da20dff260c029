// A conversation: its messages, tool calls, approvals and citations, and the box to type in.

import { call, events, newTrace, path } from "./api.js";
import { button, count, duration, fill, form, h, submit } from "./dom.js";
import { Markdown } from "./markdown.js";
import { showTrace } from "./traces.js";

/** Opens a passage in the inspector. */
export function showPassage({ number, passage: { source, heading, position, text, score, metadata } }) {
  const section = document.getElementById("passage");
  const [first, last] = position?.lines ?? [];
  const place = position?.page
    ? `page ${position.page}`
    : first && (first === last ? `line ${first}` : `lines ${first}–${last}`);
  fill(
    section,
    h(
      "div.title",
      {},
      h("h2", {}, number ? `Passage ${number}` : "Passage"),
      button("Close", () => (section.hidden = true), "link"),
    ),
    h("h3", {}, metadata?.title ?? source),
    h(
      "p.facts",
      {},
      h("span.pill.score", {}, `score ${score.toFixed(3)}`),
      [place, heading !== metadata?.title && heading].filter(Boolean).join(" · "),
    ),
    h("blockquote", {}, text),
  );
  section.hidden = false;
  section.scrollIntoView({ block: "nearest" });
}

/** A tool call, which later gets its result. */
export function toolCard({ name, arguments: values }) {
  const [state, result] = [h("span.pill.running", {}, "running"), h("pre.result")];
  const element = h(
    "div.tool",
    {},
    h("div.title", {}, h("code", {}, h("b", {}, name), " ", JSON.stringify(values)), state),
    result,
  );
  const mark = (kind) => fill(state, kind).setAttribute("class", `pill ${kind}`);
  return { element, mark, end: ({ text, failed }) => (fill(result, text), mark(failed ? "failed" : "done")) };
}

export class Thread {
  #log = h("div.log", { role: "log" });
  #box = h("textarea", { name: "prompt", rows: 1, "aria-label": "Message", onkeydown: (event) => this.#onKey(event) });
  #send = submit("Send");
  #stop = button("Stop", () => this.#running?.abort());
  #composer = form("composer", ({ prompt }) => this.ask(prompt), this.#box, this.#send, this.#stop);
  element = h("div.thread", {}, this.#log, this.#composer);

  #options;
  #session = null;
  #running = null;
  #tools = new Map();
  #requests = new Map();
  #passages = new Map();

  /** `base` is the path of its sessions. `open` creates one, and `welcome` says what to try. */
  constructor(options) {
    this.#options = options;
    this.#box.placeholder = options.placeholder;
    // Follows the newest text, unless the reader has scrolled up.
    let isAtEnd = true;
    const log = this.#log;
    log.addEventListener("scroll", () => (isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 60));
    new MutationObserver(() => isAtEnd && log.scrollTo(0, log.scrollHeight)).observe(log, {
      childList: true,
      subtree: true,
    });
    this.#clear();
  }

  /** Deletes the session, and starts over. */
  async reset() {
    const session = this.#session;
    this.#clear();
    if (session)
      await call("DELETE", this.#options.base + path`/${session}`).catch(
        (error) => error.status === 404 || Promise.reject(error),
      );
  }

  #clear() {
    this.#running?.abort();
    [this.#session, this.#running] = [null, null];
    [this.#tools, this.#requests, this.#passages] = [new Map(), new Map(), new Map()];
    const [about, ...prompts] = this.#options.welcome();
    fill(
      this.#log,
      h(
        "div.welcome",
        {},
        h("p", {}, about),
        prompts.map((text) => button(text, () => this.ask(text), "suggestion")),
      ),
    );
    this.#refresh();
  }

  /** Shows a stored session again. */
  restore(session, { messages, pending }) {
    this.#session = session;
    let turn;
    for (const { role, text, passages = [], calls = [], call_id, failed } of messages) {
      if (role === "user") turn = this.#begin(text);
      this.#apply(turn, { type: "passages", passages });
      if (role === "assistant" && text) this.#apply(turn, { type: "text", message: {}, delta: text });
      if (role === "tool") this.#apply(turn, { type: "tool_result", call_id, text, failed });
      calls.forEach((call) => this.#apply(turn, { type: "tool_call", call }));
    }
    if (pending.length)
      this.#apply(this.#begin(sessionStorage.getItem(this.#options.base)), { type: "paused", requests: pending });
    this.#refresh();
  }

  async ask(prompt) {
    if (!prompt.trim() || this.#running || this.#requests.size) return;
    this.#box.value = "";
    // A paused turn is not in the transcript yet, so its prompt is kept for a reload.
    sessionStorage.setItem(this.#options.base, prompt.slice(0, 10_000));
    if (!(await this.#run(this.#begin(prompt), { prompt }))) this.#box.value ||= prompt;
  }

  #onKey(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    this.#composer.requestSubmit();
  }

  #refresh() {
    [this.#send.hidden, this.#stop.hidden] = [Boolean(this.#running), !this.#running];
    this.#send.disabled = this.#requests.size > 0;
    this.#log.ariaBusy = String(Boolean(this.#running));
  }

  #begin(prompt) {
    this.#log.querySelector(".welcome")?.remove();
    const element = h("div.turn");
    this.#log.append(...(prompt ? [h("div.user", {}, prompt)] : []), element);
    this.#log.scrollTo(0, this.#log.scrollHeight);
    return { element, messages: new Map(), passages: new Map(this.#passages), tokens: 0, millis: 0 };
  }

  /** Returns whether the run went through. */
  async #run(turn, body) {
    const [running, trace, start] = [new AbortController(), newTrace(), performance.now()];
    let failure;
    this.#running = running;
    this.#refresh();
    turn.element.querySelector(".footer")?.remove();
    try {
      const session = this.#session ?? (await this.#options.open()).sessionId;
      running.signal.throwIfAborted();
      this.#session = session;
      const url = this.#options.base + path`/${session}/events`;
      for await (const event of events(url, body, { ...trace, signal: running.signal })) this.#apply(turn, event);
      await Promise.all([...turn.messages.values()].map((message) => message.text.add("")));
    } catch (error) {
      // The session is gone, as when its user was forgotten. The next message opens another.
      if (error.status === 404) [this.#session, this.#requests] = [null, new Map()];
      failure = running.signal.aborted ? h("p.hint", {}, "Stopped.") : h("p.error", {}, error.message);
      turn.element.append(failure);
    }
    if (this.#running !== running) return true;
    this.#running = null;
    turn.millis += performance.now() - start;
    const cost = `${duration(turn.millis)} · ${count(turn.tokens, "token")} · `;
    turn.element.append(
      h(
        "div.footer",
        {},
        cost,
        button("Trace", () => showTrace(trace), "link"),
      ),
    );
    this.#refresh();
    showTrace(trace);
    return !failure;
  }

  #apply(turn, event) {
    const add = (element) => turn.element.append(element);
    switch (event.type) {
      case "text":
        return this.#message(turn, event.message).text.add(event.delta);
      case "reasoning":
        this.#message(turn, event.message).reasoning.hidden = false;
        return this.#message(turn, event.message).reasoning.append(event.delta);
      case "discarded":
        return turn.messages.get(event.message)?.element.remove();
      case "tool_call":
        return this.#tool(turn, event.call);
      case "tool_result":
        return this.#tools.get(event.call_id)?.end(event);
      case "passages":
        return event.passages.forEach((it) => [turn.passages, this.#passages].forEach((all) => all.set(it.number, it)));
      case "citations": {
        const source = (it) =>
          button(
            [h("b", {}, it.number), it.passage.metadata?.title ?? it.origin.replaceAll("_", " ")],
            () => showPassage(turn.passages.get(it.number) ?? it),
            "source",
          );
        return add(h("div.sources", {}, event.citations.map(source)));
      }
      case "usage":
        return (turn.tokens += event.usage.input_tokens + event.usage.output_tokens);
      case "paused":
        return event.requests
          .filter(({ id }) => !this.#requests.has(id))
          .forEach((request) => this.#approval(turn, request));
    }
  }

  #message(turn, id) {
    if (!turn.messages.has(id)) {
      const cite = (number) =>
        turn.passages.has(number) && button(number, () => showPassage(turn.passages.get(number)), "cite");
      const [text, reasoning] = [
        new Markdown(cite),
        h("details.reasoning", { hidden: true }, h("summary", {}, "Reasoning")),
      ];
      turn.messages.set(id, {
        text,
        reasoning,
        element: turn.element.appendChild(h("div", {}, reasoning, text.element)),
      });
    }
    return turn.messages.get(id);
  }

  #tool(turn, call) {
    // A provider may use an id again in a later turn.
    if (this.#tools.get(call.id)?.element.parentNode !== turn.element) {
      this.#tools.set(call.id, toolCard(call));
      turn.element.append(this.#tools.get(call.id).element);
    }
    return this.#tools.get(call.id);
  }

  #approval(turn, { id, need: { call } }) {
    const card = this.#tool(turn, call);
    const answer = async (answer) => {
      if (this.#running) return;
      this.#requests.delete(id);
      question.remove();
      card.mark("running");
      await this.#run(turn, { answers: { [id]: answer } });
    };
    const proposed = JSON.stringify(call.arguments);
    // The server would refuse any other value, and the question would be gone by then.
    const object = (text) => {
      if (!text.trim().startsWith("{")) throw new Error("The arguments must be a JSON object.");
      return JSON.parse(text);
    };
    const question = form(
      "approval",
      ({ edited }) => answer(edited === proposed ? "approve" : { edit: object(edited) }),
      h(
        "label",
        {},
        "This call needs your approval. You can change its arguments.",
        h("input", { name: "edited", value: proposed }),
      ),
      submit("Approve"),
      button("Refuse", () => answer({ refuse: "the user refused it" })),
    );
    this.#requests.set(id, question);
    card.mark("waiting");
    card.element.append(question);
  }
}
