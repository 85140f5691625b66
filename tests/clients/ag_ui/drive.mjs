// Drives one `HttpAgent` by commands, one JSON line each on standard input. It prints each event as it comes, and
// `answer N: …` with what the agent holds once command N is done.

import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

/**
 * @typedef {object} Command
 * @property {import("@ag-ui/client").HttpAgentConfig} [open] Starts afresh, as a page does when it loads.
 * @property {import("@ag-ui/client").Message[]} [add] Goes on the transcript before the run.
 * @property {Record<string, unknown>} [edit] Goes into the state before the run.
 * @property {import("@ag-ui/client").RunAgentParameters} [run]
 * @property {boolean} [abort]
 */

/** @type {string[]} */
const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));

/** @type {HttpAgent} */
let agent;

/** @param {Command} command */
async function obey({ open, add = [], edit = {}, run, abort }) {
  if (open) agent = new HttpAgent(open);
  if (abort) agent.abortRun();
  if (!run) return {};
  agent.addMessages(add);
  agent.setState({ ...agent.state, ...edit });
  /** @type {import("@ag-ui/client").BaseEvent[]} */
  const events = [];
  /** @type {import("@ag-ui/client").AgentSubscriber} */
  const subscriber = {
    onEvent({ event }) {
      events.push(event);
      console.log(`event: ${JSON.stringify(event)}`);
    },
  };
  const ending = await agent.runAgent(run, subscriber).then(
    ({ result }) => ({ result }),
    (error) => ({ thrown: String(error) }),
  );
  const { messages, state, pendingInterrupts } = agent;
  return { ...ending, events, messages, state, interrupts: pendingInterrupts, warnings };
}

let count = 0;
for await (const line of createInterface({ input: process.stdin })) {
  const number = ++count;
  obey(JSON.parse(line)).then((answer) => console.log(`answer ${number}: ${JSON.stringify(answer)}`));
}
