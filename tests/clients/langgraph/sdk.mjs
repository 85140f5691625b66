// LangGraph's JavaScript SDK against Heddle. Arguments: the URL, a key, and the package.

import assert from "node:assert/strict";

const [apiUrl, apiKey, name] = process.argv.slice(2);
/** @type {typeof import("@langchain/langgraph-sdk")} */
const { Client } = await import(name);
/** @type {import("@langchain/langgraph-sdk").Client<any>} */
const client = new Client({ apiUrl, apiKey });

/** @typedef {{event: string, data: any}} Part */

/** @param {string} content */
const saying = (content) => ({ messages: [{ type: "human", content }] });
const newThread = async () => (await client.threads.create()).thread_id;

/**
 * @param {string} thread
 * @param {object} options
 * @param {(parts: Part[]) => unknown} [onPart]
 */
async function stream(thread, options, onPart) {
  /** @type {Part[]} */
  const parts = [];
  for await (const part of client.runs.stream(thread, "chat", {
    streamMode: ["values", "messages-tuple"],
    ...options,
  })) {
    parts.push(part);
    await onPart?.(parts);
  }
  return parts;
}

/**
 * The reply as a client would put it together from its chunks.
 * @param {Part[]} parts
 */
function textOf(parts) {
  const chunks = parts.filter(({ event }) => event === "messages").map(({ data }) => data[0]);
  return chunks.reduce((text, chunk) => (chunk.type === "remove" ? "" : text + chunk.content), "");
}

/** @param {Part[]} parts */
const isFirstToken = (parts) => parts.findIndex(({ event }) => event === "messages") === parts.length - 1;

async function streams() {
  const [{ assistant_id }] = await client.assistants.search({ graphId: "chat" });
  const { thread_id } = await client.threads.create({ metadata: { topic: "greeting" } });
  const parts = await stream(thread_id, { input: saying("hello") });
  assert.equal(textOf(parts), "Hello there, friend");
  assert.equal(parts.at(-1)?.data.messages[1].content, "Hello there, friend");

  const { run_id } = await client.runs.create(thread_id, assistant_id, { input: saying("hello") });
  assert.equal(/** @type {any} */ (await client.runs.join(thread_id, run_id)).messages.length, 4);
  const replayed = [];
  for await (const part of client.runs.joinStream(thread_id, run_id, { lastEventId: "-1", streamMode: ["updates"] })) {
    replayed.push(part.event);
  }
  assert.deepEqual(replayed, ["metadata", "updates"]);
  const found = await client.threads.search({ metadata: { assistant_id, topic: "greeting" }, limit: 100 });
  assert.deepEqual(
    found.map((thread) => [thread.thread_id, thread.values.messages.length]),
    [[thread_id, 4]],
  );
  await assert.rejects(client.threads.updateState(thread_id, { values: {} }), /could pass a gate/);
}

/**
 * @param {object} decision
 * @param {string} outcome
 */
async function decides(decision, outcome) {
  const thread = await newThread();
  const paused = await client.runs.wait(thread, "chat", { input: saying("pay") });
  const [{ value }] = /** @type {any} */ (paused).__interrupt__;
  assert.deepEqual(value.review_configs, [{ action_name: "pay", allowed_decisions: ["approve", "edit", "reject"] }]);
  const parts = await stream(thread, { command: { resume: { decisions: [decision] } } });
  assert.equal(parts.at(-1)?.data.messages.at(-1).content, outcome);
}

async function cancels() {
  const thread = await newThread();
  const [{ data }] = await stream(thread, { input: saying("stall") }, async (parts) => {
    if (isFirstToken(parts)) await client.runs.cancel(thread, parts[0].data.run_id);
  });
  assert.equal((await client.runs.get(thread, data.run_id)).status, "interrupted");
}

async function reconnects() {
  const parts = await stream(await newThread(), { input: saying("crash") }, (parts) => {
    if (isFirstToken(parts)) console.log("restart 1");
  });
  // The state is sent at the start, when the new server takes the run up, and at the end.
  assert.deepEqual(
    parts.map(({ event }) => event).filter((event) => event !== "messages"),
    ["metadata", "values", "values", "values"],
  );
  assert.equal(textOf(parts), "Back again now");
}

console.log("loaded");
await streams();
await decides({ type: "approve" }, "Paid");
await decides({ type: "edit", edited_action: { name: "pay", args: { amount: 25 } } }, "Paid");
await decides({ type: "reject", message: "too much" }, "Not paid");
console.log("decided");
await cancels();
await reconnects();
