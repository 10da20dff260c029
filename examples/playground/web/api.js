// Calling the services, each of which is under its own name on this origin.

/** A path whose values stay within their segments: path`/memory/${user}`. */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

async function send(method, url, body, { headers, signal } = {}) {
  if (body?.constructor === Object) {
    [body, headers] = [JSON.stringify(body), { ...headers, "content-type": "application/json" }];
  }
  const response = await fetch(url, { method, body, headers, signal }).catch((error) => {
    throw signal?.aborted ? error : new Error("The playground does not answer. Is it still running?");
  });
  if (response.ok) return response;
  const said = await response.json().catch(() => response.statusText);
  throw Object.assign(new Error(said.error ?? said), { status: response.status });
}

export async function call(method, url, body, options) {
  const response = await send(method, url, body, options);
  return response.status === 204 ? null : response.json();
}

/** The events of a run. One that reports a failure is thrown. */
export async function* events(url, body, options) {
  const response = await send("POST", url, body, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [rest, isOver] = ["", false];
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const event = JSON.parse(line.slice(5));
      if (event.type === "error") throw new Error(event.error);
      isOver = event.type === "done" || event.type === "paused";
      yield event;
    }
  }
  if (!isOver) throw new Error("The connection ended before the run did.");
}

/** A new trace, with the header that puts a request in it. */
export function newTrace() {
  const hex = (bytes) =>
    Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (byte) => byte.toString(16).padStart(2, "0")).join("");
  const [id, parent] = [hex(16), hex(8)];
  return { id, parent, headers: { traceparent: `00-${id}-${parent}-01` } };
}

/** The user whom the chat remembers, and whose memory the manager shows. */
export const user = {
  get: () => localStorage.getItem("user") ?? "demo",
  set: (id) => localStorage.setItem("user", id.trim() || "demo"),
};
