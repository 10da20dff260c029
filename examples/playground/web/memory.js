// The memory manager: what is kept of a user, to search, correct and erase.

import { call, path, user } from "./api.js";
import { bar, button, fill, form, h, header, hint, input, latest, submit } from "./dom.js";
import { Markdown } from "./markdown.js";

const PAGE = 50;
const MOST = 1000;
const day = (time) => time.slice(0, 10);
const url = (root, rest = "") => `/chat_api/${root}${path`/${user.get()}`}${rest}`;

function summary() {
  const body = h("div");
  const erase = button("Erase", () => call("DELETE", url("api/memory")).then(refresh), "link");
  const refresh = latest(
    () => call("GET", url("api/memory")),
    ({ summary }) => {
      const text = new Markdown();
      text.set(summary ?? "");
      erase.hidden = !summary;
      fill(body, summary ? text.element : hint("None yet. Talk to the Memory assistant in Chat."));
    },
  );
  return { element: h("section.card.summary", {}, h("div.title", {}, h("h2", {}, "Summary"), erase), body), refresh };
}

function memories() {
  const list = h("ul.rows.memories");
  const query = input("query", "Search by words or meaning", { type: "search", oninput: () => refresh() });

  function row(memory) {
    const address = url("memory", path`/${memory.id}`);
    const edit = () => {
      const box = h(
        "textarea",
        { name: "text", rows: 1, required: true, "aria-label": "Text of the memory" },
        memory.text,
      );
      fill(
        item,
        form(
          "line",
          (values) => call("PATCH", address, values).then(() => refresh()),
          box,
          submit("Save"),
          button("Cancel", () => item.replaceWith(row(memory))),
        ),
      );
      box.focus();
    };
    const item = h(
      "li",
      {},
      h("div", {}, h("span.text", {}, memory.text), h("small", {}, day(memory.at))),
      memory.score != null && h("span.pill.score", {}, memory.score.toFixed(2)),
      button("Edit", edit, "link"),
      button("Forget", () => call("DELETE", address).then(() => refresh()), "link"),
    );
    return item;
  }

  const refresh = latest(
    async (offset = 0) => [
      offset,
      await call("GET", url("memory", path`?query=${query.value}&limit=${PAGE}&offset=${offset}`)),
    ],
    ([offset, found]) => {
      const more =
        found.length === PAGE &&
        h(
          "li",
          {},
          button("Show more", () => refresh(offset + PAGE), "link"),
        );
      const rows = [...[...list.children].slice(0, offset), ...found.map(row)];
      fill(list, rows.length ? rows : hint(query.value ? "Nothing matches." : "Nothing is remembered yet."), more);
    },
  );
  const add = form(
    "line",
    (values, element) =>
      call("POST", url("memory"), values).then(() => (element.reset(), (query.value = ""), refresh())),
    input("text", "Something to remember", { required: true }),
    submit("Remember"),
  );
  return { element: h("section.card.stack", {}, h("h2", {}, "Memories"), query, list, add), refresh };
}

function graph() {
  const [names, timeline] = [h("div.sources.entities"), h("ul.rows.timeline")];
  const knownAt = h("input", { type: "datetime-local", step: 1, onchange: () => refresh() });
  let chosen;

  function draw(facts) {
    const times = facts
      .flatMap((fact) => [fact.validFrom, fact.validTo])
      .filter(Boolean)
      .map(Date.parse);
    const [first, last] = [Math.min(...times), Math.max(Date.now(), ...times)];
    // The scale runs a little past its last date, so that a fact which begins then shows.
    const at = (time) => (time ? (0.95 * (Date.parse(time) - first)) / (last - first || 1) : 1);
    return facts.map(({ id, subject, relation, object, validFrom, validTo }) =>
      h(
        "li",
        {},
        h(
          "div",
          {},
          h("span.text", {}, `${subject} ${relation} `, h("b", {}, object)),
          h("small", {}, validTo ? `${day(validFrom)} to ${day(validTo)}` : `since ${day(validFrom)}`),
        ),
        bar(at(validFrom), at(validTo), validTo ? "past" : "agent"),
        button("Forget", () => call("DELETE", url("graph", path`/facts/${id}`)).then(() => refresh()), "link"),
      ),
    );
  }

  const refresh = latest(
    async (wanted = chosen) => {
      const entities = await call("GET", url("graph", `/entities?limit=${MOST}`));
      const entity = entities.find(({ id, name }) => id === wanted || name === wanted) ?? entities[0];
      const known = knownAt.value && new Date(knownAt.value).toISOString();
      return [
        entities,
        entity,
        entity &&
          (await call("GET", url("graph", path`/entities/${entity.id}/timeline?limit=${MOST}&knownAt=${known}`))),
      ];
    },
    ([entities, entity, facts]) => {
      chosen = entity?.id;
      fill(
        names,
        entities.map(({ id, name }) =>
          h("button.source", { "aria-pressed": String(id === chosen), onclick: () => refresh(id) }, name),
        ),
      );
      fill(
        timeline,
        facts?.length
          ? draw(facts)
          : hint(entity ? "No facts are known." : "No entities yet. Add a fact, such as Mara, lives in, Oslo, 2021."),
      );
    },
  );
  const add = form(
    "line",
    (values, element) =>
      call("POST", url("graph", "/facts"), values).then((fact) => (element.reset(), refresh(fact.subject))),
    ["subject", "relation", "object"].map((name) =>
      input(name, name[0].toUpperCase() + name.slice(1), { required: true }),
    ),
    input("since", "Since"),
    submit("Add fact"),
  );
  const title = h("div.title", {}, h("h2", {}, "Timeline"), h("label.check", {}, "As known at", knownAt));
  return { element: h("section.card.stack", {}, title, names, timeline, add), refresh };
}

export function memory() {
  const parts = [summary(), memories(), graph()];
  const who = h("input", { size: 10, onchange: () => (user.set(who.value), refresh()) });
  const refresh = () => ((who.value = user.get()), Promise.all(parts.map((part) => part.refresh())));
  const forget = async () => {
    if (!confirm(`Erase all memories, facts and conversations of “${user.get()}”?`)) return;
    await call("DELETE", url("memory"));
    await refresh();
  };
  const top = header(
    "Memory",
    "What is kept of a user.",
    h("label.check", {}, "User", who),
    button("Refresh", refresh),
    button("Forget user", forget, "danger"),
  );
  return {
    children: [
      top,
      h(
        "div.stage.stack",
        {},
        parts.map((part) => part.element),
      ),
    ],
    refresh,
  };
}
