// The documents panel: add some, ask about them, and read what an answer cites.

import { call, path } from "./api.js";
import { attempt, button, count, fill, form, h, header, hint, input, latest, submit } from "./dom.js";
import { Thread, showPassage } from "./thread.js";

const API = "/rag_api/api/rag";

export function documents() {
  const [list, found] = [h("ul.rows.documents"), h("ul.rows.found")];
  const row = ({ documentId, title, chunkCount, source }) =>
    h(
      "li",
      {},
      h(
        "div",
        {},
        h("b", {}, title),
        h("small", {}, [count(chunkCount, "passage"), source].filter(Boolean).join(" · ")),
      ),
      button(
        "Delete",
        () => call("DELETE", API + path`/documents/${documentId}`).then(() => (fill(found), refresh())),
        "link",
      ),
    );
  const refresh = latest(
    () => call("GET", `${API}/documents`),
    (all) => fill(list, all.length ? all.map(row) : hint("There are no documents.")),
  );

  async function upload(files) {
    drop.ariaBusy = "true";
    for (const file of [...files]) {
      const body = new FormData();
      body.append("file", file);
      await attempt(() => call("POST", `${API}/files`, body).then(refresh));
    }
    [drop.ariaBusy, picker.value] = [null, ""];
  }
  const picker = h("input", { type: "file", multiple: true, onchange: () => upload(picker.files) });
  const drop = h(
    "label.drop",
    {
      ondragover: (event) => event.preventDefault(),
      ondrop: (event) => (event.preventDefault(), upload(event.dataTransfer.files)),
    },
    h("b", {}, "Drop files, or browse"),
    h("small", {}, "PDF, Word, Markdown, HTML, CSV, text or code"),
    picker,
  );
  const paste = form(
    "stack",
    (values, element) => call("POST", `${API}/documents`, values).then(() => (element.reset(), refresh())),
    input("title", "Title", { required: true }),
    h("textarea", { name: "content", rows: 4, required: true, placeholder: "Text", "aria-label": "Text" }),
    submit("Add"),
  );

  const hit = ({ documentTitle: source, content: text, similarityScore: score }) =>
    h(
      "li",
      {},
      h(
        "div",
        {},
        button(source, () => showPassage({ passage: { source, text, score } }), "link"),
        h("small", {}, text),
      ),
      h("span.pill.score", {}, score.toFixed(3)),
    );
  const search = form(
    "stack",
    async ({ query }) => {
      const hits = query.trim() && (await call("POST", `${API}/search`, { query, topK: 5 })).retrievedChunks;
      fill(found, hits && (hits.length ? hits.map(hit) : hint("Nothing matches.")));
    },
    input("query", "Search, with no model call", { type: "search" }),
  );

  const thread = new Thread({
    base: API,
    placeholder: "Ask about the documents",
    open: () => call("POST", `${API}/sessions`, {}),
    welcome: () => [
      "Answers come from the documents. Click a citation to read its passage.",
      "What does the Aspire dashboard show?",
      "How does the model call a tool?",
    ],
  });
  const shelf = h(
    "div.shelf",
    {},
    drop,
    h("details", {}, h("summary", {}, "Or paste a text"), paste),
    search,
    found,
    h("h2", {}, "Library"),
    list,
  );
  const top = header(
    "Documents",
    "Cited answers from your own files.",
    button("New chat", () => thread.reset()),
  );
  return { children: [top, h("div.split", {}, shelf, thread.element)], refresh };
}
