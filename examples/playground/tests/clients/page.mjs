// Drives the playground's page in Chromium: node page.mjs SCENARIO URL
// With SCREENSHOTS set to a folder, it saves a picture of each panel there.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

const [scenario, url] = process.argv.slice(2);
const onPath = (name) => process.env.PATH.split(delimiter).map((folder) => join(folder, name));
const browser = await chromium.launch({
  executablePath:
    process.env.CHROMIUM || ["chromium", "chromium-browser", "google-chrome"].flatMap(onPath).find(existsSync),
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ],
});
// Markup must stay inert even with no content security policy to stop it.
const page = await browser.newPage({ viewport: { width: 1440, height: 860 }, bypassCSP: scenario === "scripted" });
page.setDefaultTimeout(120_000);

const faults = [];
page.on("pageerror", (error) => faults.push(error.stack));
page.on(
  "console",
  (line) => line.type() === "error" && !line.text().includes("status of 4") && faults.push(line.text()),
);
await page.route(
  (asked) => asked.origin !== url,
  (route) => (faults.push(`asked for ${route.request().url()}`), route.abort()),
);

const panel = page.locator(".panel:not([hidden])");
const see = (selector, hasText, within = panel) => within.locator(selector, { hasText }).first().waitFor();
const click = (name, within = panel) => within.getByRole("button", { name, exact: true }).last().click();
const enter = (label, text) =>
  panel
    .getByLabel(label, { exact: true })
    .fill(text)
    .then(() => page.keyboard.press("Enter"));
const open = (name) =>
  page
    .getByRole("link", { name, exact: true })
    .click()
    .then(() => see("h1", name));
const idle = () => see('.log[aria-busy="false"]');
const ask = (prompt) => idle().then(() => enter("Message", prompt));
const upload = (name, text) =>
  panel.locator("[type=file]").setInputFiles({ name, mimeType: "text/plain", buffer: Buffer.from(text) });
const shoot = (name) =>
  process.env.SCREENSHOTS && page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`) });
const texts = (selector) => panel.locator(selector).allTextContents();

async function tour() {
  await see(".notice", "offline stand-in", page);
  await page.waitForFunction(() => document.querySelectorAll('#health [data-state="up"]').length === 5);
  await click("What is the weather in Tokyo?");
  await see(".tool .result", '"temperature":26');
  await see(".span", "execute_tool get_weather", page);
  assert.match(await page.locator("#trace .tokens").first().textContent(), /^[1-9]\d* → [1-9]/);

  await panel.getByLabel("Assistant").selectOption("Tools, with approval");
  await ask("Calculate 6 * 7");
  await see(".approval");
  await page.reload();
  await see(".user", "Calculate 6 * 7");
  await panel.locator(".approval input").fill("48");
  await click("Approve");
  await see(".toast", "JSON object", page);
  await page.locator(".toast").click();
  await panel.locator(".approval input").fill('{"expression":"6 * 8"}');
  await click("Approve");
  await see(".markdown", '"result":48');
  await ask("What is the weather in Paris?");
  await see(".approval");
  await idle();
  await see(".span", "execute_tool get_weather", page);
  await shoot("chat");
  await click("Refuse");
  await see(".tool .result", "refused");

  await panel.getByLabel("Assistant").selectOption("Memory");
  await click("I play the cello. Mara lives in Lisbon since 2021.");
  await see(".footer");
  await click("New chat");
  await click("Which instrument do I play?");
  await see(".markdown blockquote", "cello");

  await open("Documents");
  await upload("empty.txt", "");
  await see(".toast", "it has no text", page);
  await page.locator(".toast").click();
  await upload(
    "Bike shop handbook.md",
    "# Returns\n\nA bicycle can be returned within 30 days, with its receipt.\n\n# Repairs\n\nA puncture is mended while you wait.",
  );
  await see(".documents li", "2 passages");
  await ask("How long do I have to return a bicycle?");
  await see(".footer");
  await panel.locator(".cite").first().click();
  await see("#passage blockquote", "within 30 days", page);
  assert.match(await page.locator("#passage .score").textContent(), /^score [01]\.\d{3}$/);
  await enter("Search, with no model call", "flat tyre");
  await see(".found li", "Bike shop handbook");
  await shoot("documents");

  await open("MCP tools");
  await enter("expression", "7 / 2");
  await see(".card .result", "Result: 3.5");
  await click("What is the weather in Berlin?");
  await see(".markdown", "12°C, Rainy");
  await page.waitForFunction(() => document.querySelectorAll('#trace [title="execute_tool get_weather"]').length === 2);
  await shoot("mcp");

  await open("Agents");
  await click("Run");
  await see('.member[data-state="done"]', "Merges the results");
  await see(".row:last-child .markdown li", "result: 675");
  assert.deepEqual(await texts(".tool b"), ["get_weather", "calculate", "get_current_time"]);
  assert.equal(await panel.locator("path.done").count(), 6);
  await see(".span", "invoke_agent Editor", page);
  await shoot("agents");
  await panel.getByLabel("Pattern").selectOption("coordinator");
  await click("Run");
  await see('.member[data-state="done"]', /^Data.*result: 1284/);

  await open("Memory");
  await see(".summary li", "I play the cello");
  while (!(await texts(".timeline")).join().includes("Lisbon") || !(await texts(".memories")).join().includes("cello"))
    await click("Refresh");
  await enter("Something to remember", "Is allergic to walnuts");
  await click("Edit", panel.locator(".memories li", { hasText: "walnuts" }));
  await panel.getByLabel("Text of the memory").fill("Is allergic to hazelnuts");
  await click("Save");
  await see(".memories .text", "hazelnuts");
  for (const [name, value] of Object.entries({ Subject: "Mara", Relation: "lives in", Object: "Porto" }))
    await panel.getByLabel(name).fill(value);
  await enter("Since", "2025-06");
  await see(".timeline li", "2021-01-01 to 2025-06-01");
  await shoot("memory");
  await enter("Search by words or meaning", "food allergy");
  await see(".memories li:first-child:has(.score)", "hazelnuts");
  await click("Forget", panel.locator(".memories li", { hasText: "hazelnuts" }));
  await panel.getByText("hazelnuts").waitFor({ state: "detached" });
  page.once("dialog", (dialog) => dialog.accept());
  await click("Forget user");
  await see(".timeline", "No entities yet");
  await see(".summary", "None yet");

  await open("Runs");
  await see(".runs li", /rag.*events[1-9][\d,]+ tokens/);
  await click("POST /api/rag/{sessionId}/events");
  await see(".span", "retrieval", page);
  await page.emulateMedia({ colorScheme: "dark" });
  await shoot("runs");
  await page.setViewportSize({ width: 390, height: 800 });
  for (const name of ["Chat", "Documents", "MCP tools", "Agents", "Memory", "Runs"]) {
    await open(name);
    await shoot(`narrow ${name}`);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390, `${name} fits a phone`);
  }
}

async function scripted() {
  const MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>';
  const say = (...deltas) => ask(`say ${JSON.stringify(deltas)}`);
  const isInert = async () => {
    assert.equal(
      await page.locator("main, #inspector").locator('img, script, iframe, [onerror], [href^="javascript"]').count(),
      0,
    );
    assert.equal(await page.evaluate(() => window.ran), undefined);
  };

  await panel.getByLabel("Assistant").selectOption("CodeReviewer");
  await enter("language", "Rust");
  await say(
    "## Find",
    "ings\n\n1. **Bo",
    "ld** and `code`\n\n```rust\nlet a = b[1];\n```\n\n| a | b |\n|-|-|\n| 1 | 2 |\n\n[site](https://example.com)",
  );
  await see(".footer");
  assert.deepEqual(await texts(".markdown :is(h2, strong, code, pre, .head td, a)"), [
    "Findings",
    "Bold",
    "code",
    "let a = b[1];\n",
    "a",
    "b",
    "site",
  ]);
  await say(`${MARKUP}\n\n[link](javascript:window.ran=1) ![picture](${url}/picture.png)`);
  await see(".markdown", MARKUP);
  await see(".markdown a", "picture");
  await isInert();
  await ask("stall");
  await see('.log[aria-busy="true"] .markdown', "So far");
  await click("Stop");
  await see(".hint", "Stopped.");
  await ask("fail");
  await see(".error", "the model is broken");
  await shoot("scripted chat");

  await open("Documents");
  await panel.getByText("Or paste a text").click();
  await panel.getByLabel("Title").fill(MARKUP);
  await panel.getByLabel("Text", { exact: true }).fill(`Quinces ${MARKUP}`);
  await click("Add");
  await see(".documents li", MARKUP);
  await ask("Quinces?");
  await see(".footer");
  await panel.locator(".cite").click();
  await see("#passage blockquote", MARKUP, page);
  await isInert();

  await open("Memory");
  await enter("User", MARKUP);
  await enter("Something to remember", MARKUP);
  await see(".memories .text", MARKUP);
  await panel.getByLabel("Subject").fill(MARKUP);
  await panel.getByLabel("Relation").fill("likes");
  await enter("Object", "tea");
  await see(".timeline", MARKUP);
  await isInert();

  await open("Agents");
  await panel.getByLabel("Goal").fill(`one ${MARKUP}, stall, fail`);
  await click("Run");
  await see('.member[data-state="done"]', `echo one ${MARKUP}`);
  await see('.member[data-state="running"]', "So far");
  await see('.member[data-state="failed"]', "the model is broken");
  await see('.member[data-state="waiting"]', "Editor");
  await shoot("scripted agents");
  await click("Stop");
  await see('.member[data-state="stopped"]', "So far");
  await isInert();
}

const deadline = setTimeout(() => browser.close(), 600_000);
try {
  await page.goto(url);
  await { tour, scripted }[scenario]();
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(faults, await page.locator("body").innerText());
  await shoot(`failed ${scenario}`);
  throw error;
} finally {
  clearTimeout(deadline);
  await browser.close();
}
