// A stdio server that misbehaves on request. With `stubborn` it starts a process of its own, and
// both ignore SIGTERM and the end of their input.
import { spawn } from "node:child_process";
import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";

const pids = [process.pid];
if (process.argv.includes("stubborn")) {
  const stay = "process.on('SIGTERM', () => {}); setTimeout(() => {}, 300000)";
  pids.push(spawn(process.execPath, ["-e", stay], { stdio: "ignore" }).pid);
  process.on("SIGTERM", () => {});
  setTimeout(() => {}, 300000);
}
if (process.argv.includes("broken")) {
  console.error("DATABASE is not set");
  process.exit(1);
}

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const counts = { lists: 0, hanging: 0, cancelled: 0 };
const tools = {
  pids: () => pids,
  about: () => ({ env: process.env, cwd: process.cwd(), args: process.argv.slice(2), ...counts }),
  hang: () => void counts.hanging++,
  huge: () => "x".repeat(17 << 20),
  crash: ({ log }) => (appendFileSync(log, "ran\n"), process.exit(1)),
  grow() {
    tools.grown = () => "new";
    send({ method: "notifications/tools/list_changed" });
    return "grew";
  },
};

console.log("A banner that is not JSON");
createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (method === "initialize") {
    const [capabilities, serverInfo] = [{ tools: { listChanged: true } }, { name: "fickle", version: "1" }];
    send({ id, result: { protocolVersion: "2024-11-05", capabilities, serverInfo } });
  } else if (method === "tools/list") {
    counts.lists++;
    send({ id, result: { tools: Object.keys(tools).map((name) => ({ name, inputSchema: { type: "object" } })) } });
  } else if (method === "tools/call") {
    const value = tools[params.name](params.arguments);
    if (value !== undefined) send({ id, result: { content: [{ type: "text", text: JSON.stringify(value) }] } });
  } else if (method === "notifications/cancelled") {
    counts.cancelled++;
  }
});
