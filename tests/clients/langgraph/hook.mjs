// The `useStream` hook against Heddle, used as Agent Chat UI uses it. Arguments: the URL, a key, and the package.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { JSDOM } from "jsdom";

const [apiUrl, apiKey, name] = process.argv.slice(2);
// React looks for a page as it loads.
const { window } = new JSDOM("", { url: "http://localhost/" });
for (const [key, value] of Object.entries({ window, document: window.document, navigator: window.navigator })) {
  Object.defineProperty(globalThis, key, { value, configurable: true });
}
const { createElement, useEffect, useState } = await import("react");
const { createRoot } = await import("react-dom/client");
const { useStream } = await import(`${name}/react`);

/**
 * @param {string} what
 * @param {() => unknown} holds
 */
async function until(what, holds) {
  for (const deadline = Date.now() + 30_000; !(await holds()); await sleep(10)) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${what}`);
  }
}

/** A mounted chat, which keeps what the hook last gave it. */
class Chat {
  /** @type {any} */
  stream;
  /** @type {any[]} */
  messages = [];
  /** @type {string | null} */
  threadId = null;
  /** @type {Set<string>} Every text that the newest message has had. */
  texts = new Set();
  root = createRoot(window.document.createElement("div"));

  /**
   * @param {string | null} firstThreadId
   * @param {object} options
   */
  static async mount(firstThreadId = null, options = {}) {
    const chat = new Chat();
    const View = () => {
      const [threadId, onThreadId] = useState(firstThreadId);
      const settings = { apiUrl, apiKey, assistantId: "chat", fetchStateHistory: true, ...options };
      const stream = useStream({ ...settings, threadId, onThreadId });
      // Only after the hook's own effects: one of them would abort a message that was sent before it.
      useEffect(() => {
        Object.assign(chat, { stream, threadId, messages: stream.messages });
      });
      chat.texts.add(stream.messages.at(-1)?.content);
      return null;
    };
    chat.root.render(createElement(View));
    await until("the chat to load", () => chat.stream && !chat.stream.isThreadLoading);
    return chat;
  }

  /**
   * @param {string} text
   * @param {object} options
   * @returns {Promise<void>}
   */
  say(text, options = {}) {
    const message = { id: crypto.randomUUID(), type: "human", content: [{ type: "text", text }] };
    const optimisticValues = (/** @type {any} */ old) => ({ ...old, messages: [...(old.messages ?? []), message] });
    const asked = { streamMode: ["values"], streamSubgraphs: true, streamResumable: true, optimisticValues };
    return this.stream.submit({ messages: [message] }, { ...asked, ...options });
  }

  /**
   * @param {string} text
   * @param {number} count
   */
  async shows(text, count) {
    const isShown = () => this.messages.length === count && this.messages.at(-1).content === text;
    await until(
      `${count} messages that end in "${text}"`,
      () => this.stream.error || (!this.stream.isLoading && isShown()),
    );
    assert.ifError(this.stream.error);
  }

  async card() {
    await until("a card", () => !this.stream.isLoading && this.stream.interrupt?.value);
    // The UI draws it under the last message, and only if that is no user's.
    assert.equal(this.messages.at(-1).type, "ai");
    return this.stream.interrupt.value;
  }
}

async function talksAndDecides() {
  let chat = await Chat.mount();
  await chat.say("hello");
  await chat.shows("Hello there, friend", 2);
  const decisions = [
    { decision: { type: "approve" }, outcome: "Paid" },
    // A card's fields are all text.
    { decision: { type: "edit", edited_action: { name: "pay", args: { amount: "25" } } }, outcome: "Paid" },
    { decision: { type: "reject", message: "too much" }, outcome: "Not paid" },
  ];
  for (const [index, { decision, outcome }] of decisions.entries()) {
    await chat.say("pay");
    const card = await chat.card();
    assert.deepEqual(card.action_requests[0].args, { amount: 40 });
    if (index === 1) {
      chat.root.unmount();
      chat = await Chat.mount(chat.threadId);
      assert.deepEqual(await chat.card(), card);
    }
    await chat.stream.submit({}, { command: { resume: { decisions: [decision] } } });
    await chat.shows(outcome, 6 + 4 * index);
    assert.equal(chat.stream.interrupt, undefined);
  }

  await chat.say("pay");
  await chat.card();
  await chat.stream.submit({}, { command: { goto: "__end__" } });
  await until("the card to go", () => !chat.stream.isLoading && !chat.stream.interrupt);
  assert.ifError(chat.stream.error);

  const { firstSeenState } = chat.stream.getMessagesMetadata(chat.messages[10]);
  await chat.say("hello", { checkpoint: firstSeenState.parent_checkpoint });
  await until("an edited message to be refused", () => /fork/.test(chat.stream.error?.message));
}

/** Version 1.8 sends the checkpoint with each request. Later versions do not, so they must name the interrupt. */
async function decideTwiceInOneRun() {
  const chat = await Chat.mount();
  const approval = { decisions: [{ type: "approve" }] };
  await chat.say("twice");
  await chat.card();
  await chat.stream.submit({}, { command: { resume: approval } });
  await until("the second card", async () => (await chat.card()).action_requests[0].args.to === "bob");
  const resume = name === "langgraph-sdk-1.8" ? approval : { [chat.stream.interrupt.id]: approval };
  await chat.stream.submit({}, { command: { resume } });
  await chat.shows("Paid", 6);

  const { firstSeenState } = chat.stream.getMessagesMetadata(chat.messages[0]);
  const edit = { messages: [{ type: "human", content: "hello" }] };
  await chat.stream.submit(edit, { checkpoint: firstSeenState.parent_checkpoint });
  await until("an edit of the first message to be rejected", () => /fork/.test(chat.stream.error?.message));
}

async function stopsAndGoesOn() {
  const chat = await Chat.mount(null);
  await chat.say("hello");
  await chat.shows("Hello there, friend", 2);
  chat.say("stall", { streamResumable: false });
  await until("the first token", () => chat.texts.has("Back "));
  await chat.stream.stop();
  const isCancelled = async () => (await chat.stream.client.runs.list(chat.threadId))[0].status === "interrupted";
  await until("the run to be cancelled", isCancelled);
  await chat.say("hello");
  await chat.shows("Hello there, friend", 5);
}

async function reconnects() {
  const chat = await Chat.mount(null, { fetchStateHistory: false });
  chat.say("crash");
  await until("the first token", () => chat.texts.has("Back "));
  console.log("restart 1");
  await chat.shows("Back again now", 2);
  const garbled = [...chat.texts].filter((text) => typeof text === "string" && text.includes("Back Back"));
  assert.deepEqual(garbled, []);
}

async function rejoinsAfterAReload() {
  const first = await Chat.mount(null, { reconnectOnMount: true });
  first.say("stall");
  await until("the first token", () => first.texts.has("Back "));
  first.root.unmount();
  const second = await Chat.mount(first.threadId, { reconnectOnMount: true });
  await until("the run to be joined", () => second.stream.isLoading && second.messages.length === 1);
  const [{ run_id }] = await second.stream.client.runs.list(second.threadId);
  await second.stream.client.runs.cancel(second.threadId, run_id);
  await second.shows("stall", 1);
}

console.log("loaded");
await talksAndDecides();
await decideTwiceInOneRun();
console.log("decided");
await stopsAndGoesOn();
await rejoinsAfterAReload();
await reconnects();
process.exit(0);
