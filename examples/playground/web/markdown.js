// Markdown that grows as it streams. The server parses it, and this builds the elements.

import { call } from "./api.js";
import { fill, h } from "./dom.js";

export class Markdown {
  element = h("div.markdown");
  #text = "";
  #drawn = "";
  #drawing = null;
  #cite;

  /** `cite` makes the element for a citation's number, if there is such a passage. */
  constructor(cite = () => null) {
    this.#cite = cite;
  }

  add(delta) {
    return this.set(this.#text + delta);
  }

  /** Resolves once the text is on the page. Text that comes during a request waits for the next. */
  set(text) {
    this.#text = text;
    return (this.#drawing ??= this.#draw().finally(() => (this.#drawing = null)));
  }

  async #draw() {
    while (this.#drawn !== this.#text) {
      const text = this.#text;
      const nodes = await call("POST", "/playground/markdown", text).catch(() => [text]);
      fill(this.element, this.#build(nodes, true));
      this.#drawn = text;
    }
  }

  #build(nodes, isProse) {
    return nodes.map((node) => {
      if (typeof node === "string") return isProse ? this.#citing(node) : node;
      const [tag, attributes, ...children] = node;
      return h(tag, attributes, this.#build(children, isProse && !["a", "code", "pre"].includes(tag)));
    });
  }

  #citing(text) {
    return text.split(/(\[\d[\d,; ]*\])/).map((part, index) => {
      const marks = index % 2 ? part.match(/\d+/g).map((number) => this.#cite(Number(number))) : [null];
      return marks.every(Boolean) ? marks : part;
    });
  }
}
