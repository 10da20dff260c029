// Building elements. A string only ever becomes a text node or an attribute's value.

/** An element. An attribute named `on…` is a listener, and what it throws is shown. */
export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), (event) => attempt(() => value(event)));
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replaces an element's children. Lists are flattened, and what is absent is left out. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

export async function attempt(work) {
  try {
    await work();
  } catch (error) {
    const toast = h("button.toast", { onclick: () => toast.remove() }, error.message);
    document.getElementById("toasts").append(toast);
    setTimeout(() => toast.remove(), 10_000);
  }
}

export const button = (label, onclick, kind = "plain") => h(`button.${kind}`, { type: "button", onclick }, label);

export const submit = (label) => h("button.primary", { type: "submit" }, label);

export const input = (name, label, more) =>
  h("input", { name, placeholder: label, "aria-label": label, autocomplete: "off", ...more });

export const header = (title, about, ...controls) =>
  h("header", {}, h("div", {}, h("h1", {}, title), h("p", {}, about)), h("div.controls", {}, controls));

export const hint = (text) => h("p.hint", {}, text);

/** A form that hands `send` its values, one submission at a time. */
export function form(classes, send, ...children) {
  const onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await send(Object.fromEntries(new FormData(element)), element);
    } finally {
      element.ariaBusy = null;
    }
  };
  const element = h(`form.${classes}`, { onsubmit }, children);
  return element;
}

/** Wraps a loader, so that a slow answer is not drawn over a later one. */
export function latest(load, draw) {
  let calls = 0;
  return async (...values) => {
    const call = ++calls;
    const loaded = await load(...values);
    if (call === calls) draw(loaded);
  };
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const duration = (millis) =>
  millis >= 1000 ? `${(millis / 1000).toFixed(2)} s` : `${millis.toFixed(millis < 10 ? 1 : 0)} ms`;

/** A bar over a part of its track, which runs from 0 to 1. */
export function bar(from, to, kind) {
  const part = h(`i.${kind}`);
  Object.assign(part.style, { left: `${from * 100}%`, width: `${(to - from) * 100}%` });
  return h("span.track", {}, part);
}
