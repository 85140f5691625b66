// Makes the server's pages live. A page is fetched again, and each element with `data-swap` takes the place of the one
// with its id if that value differs, or is added to the element named by `data-into` if it is new.

const POLL_MS = 1500;

/** The text that each running model call has streamed so far, by its node's path. @type {Map<string, string>} */
const tokens = new Map();

/** @param {string} selector @param {ParentNode} within @returns {HTMLElement[]} */
function all(selector, within = document) {
  return [...within.querySelectorAll(selector)].filter((element) => element instanceof HTMLElement);
}

/** @param {string} url @param {URLSearchParams} [body] */
async function load(url, body) {
  const offline = document.getElementById("offline");
  try {
    const response = await fetch(url, body ? { method: "POST", body } : {});
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    offline?.toggleAttribute("hidden", response.status < 500 && response.status !== 429);
    return { response, page };
  } catch {
    offline?.removeAttribute("hidden");
    return undefined;
  }
}

/** @param {string} url @param {URLSearchParams} [body] */
async function refresh(url, body) {
  const answer = await load(url, body);
  if (answer?.response.status === 401) location.reload();
  if (answer?.response.ok) swap(answer.page);
  return answer?.response.ok;
}

/** @param {Document} page */
function swap(page) {
  for (const fresh of all("[data-swap]", page)) {
    const old = document.getElementById(fresh.id);
    if (!old) document.getElementById(fresh.dataset.into ?? "")?.append(fresh);
    // A verdict is final, whatever an answer that was under way still says.
    else if (old.dataset.swap !== fresh.dataset.swap && !["closed", "late"].includes(old.dataset.swap ?? ""))
      replace(old, fresh);
    else if (fresh.dataset.swap === "late") replace(old, fresh);
  }
  enliven();
}

/** Keeps what was opened and focused, and where asked the height. @param {HTMLElement} old @param {HTMLElement} fresh */
function replace(old, fresh) {
  const opened = [old, ...all("details", old)].filter((part) => part.hasAttribute("open")).map((part) => part.id);
  const focused = old.contains(document.activeElement) ? document.activeElement?.closest("[id]")?.id : undefined;
  if ("keepHeight" in fresh.dataset) fresh.style.setProperty("--height-when-open", `${old.offsetHeight}px`);
  old.replaceWith(fresh);
  for (const id of opened) document.getElementById(id)?.setAttribute("open", "");
  if (focused) all("summary, button, [tabindex]", document.getElementById(focused) ?? fresh)[0]?.focus();
}

const lazily = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (!isIntersecting || !(target instanceof HTMLAnchorElement)) continue;
      lazily.unobserve(target);
      void refresh(target.href);
    }
  },
  { rootMargin: "100%" },
);

function enliven() {
  for (const link of all("[data-load]")) lazily.observe(link);
  showTokens();
  showTimes();
  const graph = document.getElementById("graph");
  if (graph) void import("./graph.js").then(({ draw }) => draw(graph, document.getElementById("progress")));
}

function showTokens() {
  for (const pane of all("[data-tokens]")) pane.textContent = tokens.get(pane.dataset.tokens ?? "") ?? "";
}

function showTimes() {
  const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
  for (const time of document.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const minutes = (at.getTime() - Date.now()) / 60_000;
    time.title = at.toLocaleString();
    if (Math.abs(minutes) < 1) time.textContent = minutes > 0.03 ? "in under a minute" : "just now";
    else if (Math.abs(minutes) < 60) time.textContent = relative.format(Math.trunc(minutes), "minute");
    else if (Math.abs(minutes) < 24 * 60) time.textContent = relative.format(Math.trunc(minutes / 60), "hour");
    else time.textContent = at.toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
  }
}

/** @param {HTMLFormElement} form @param {HTMLElement | null} [button] */
function fieldsOf(form, button) {
  return new URLSearchParams([...new FormData(form, button)].map(([name, value]) => [name, String(value)]));
}

/** A refusal is shown in the form, so that nothing typed is lost. @param {SubmitEvent} event */
async function submit(event) {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
  event.preventDefault();
  const confirmation = event.submitter?.dataset.confirm ?? form.dataset.confirm;
  if (form.ariaBusy || (confirmation && !confirm(confirmation))) return;
  form.ariaBusy = "true";
  const answer = await load(form.action, fieldsOf(form, event.submitter));
  form.ariaBusy = null;
  const problem = answer ? answer.page.getElementById("problem")?.textContent : "the server cannot be reached";
  if (answer?.response.redirected) "stay" in form.dataset ? location.reload() : location.assign(answer.response.url);
  else if (answer && !problem) swap(answer.page);
  else for (const output of all("output", form)) output.textContent = problem ?? "";
}

/** @param {HTMLFormElement} form */
async function poll(form) {
  if (!document.hidden) await refresh(form.action, fieldsOf(form));
  if (!document.querySelector("[data-ended]")) setTimeout(poll, POLL_MS, form);
}

/** Each stored event asks for the page again, one request at a time. @param {HTMLFormElement} form */
function follow(form) {
  let [isStale, isLoading] = [false, false];
  const catchUp = async () => {
    isStale = true;
    if (isLoading) return;
    for (isLoading = true; isStale; await new Promise((go) => setTimeout(go, 200))) {
      isStale = false;
      if (await refresh(form.action, fieldsOf(form))) continue;
      isStale = true;
      await new Promise((go) => setTimeout(go, POLL_MS));
    }
    isLoading = false;
  };
  const source = new EventSource(form.dataset.follow ?? "");
  // A browser gives a stream up for good at any status but 200, as a proxy answers during a deploy.
  source.addEventListener("error", () => {
    if (source.readyState === EventSource.CLOSED) void poll(form);
  });
  source.addEventListener("token", ({ data }) => {
    const { path, text } = JSON.parse(data);
    tokens.set(path, (tokens.get(path) ?? "") + text);
    showTokens();
  });
  for (const type of ["token.reset", "model.started"]) {
    source.addEventListener(type, ({ data }) => tokens.delete(JSON.parse(data).path));
  }
  for (const type of form.dataset.types?.split(" ") ?? []) source.addEventListener(type, catchUp);
}

/**
 * An editor is submitted only once it has been opened, and starts from its card's own arguments, whatever the browser
 * has restored into it.
 * @param {Event} event
 */
function enableEditor({ target }) {
  const editor = target instanceof Element ? target.querySelector(":scope.edit[open] > fieldset:disabled") : null;
  if (!(editor instanceof HTMLFieldSetElement)) return;
  for (const option of editor.querySelectorAll("option")) option.selected = option.defaultSelected;
  for (const control of editor.elements) {
    if (control instanceof HTMLInputElement || control instanceof HTMLTextAreaElement) {
      control.value = control.defaultValue;
    }
  }
  editor.disabled = false;
}

/** Edits stay visible, as they and not the values above will be sent. @param {Event} event */
function markEdited({ target }) {
  const form = target instanceof Element ? target.closest(".edit > fieldset:enabled")?.closest("form") : undefined;
  if (!form) return;
  for (const button of all("[value=approve]", form)) button.textContent = "Approve with edits";
  for (const summary of all(".edit summary", form)) {
    Object.assign(summary, { textContent: "These will be sent instead", onclick: () => false });
  }
}

/** In an argument of one line, only Shift+Enter inserts a line break. @param {KeyboardEvent} event */
function preventLineBreak(event) {
  const isSingleLine = event.target instanceof Element && event.target.matches(".edit [data-single-line]");
  if (isSingleLine && event.key === "Enter" && !event.shiftKey && !event.isComposing) event.preventDefault();
}

document.addEventListener("submit", submit);
document.addEventListener("toggle", enableEditor, { capture: true });
document.addEventListener("input", markEdited);
document.addEventListener("keydown", preventLineBreak);
const live = document.forms.namedItem("poll");
if (live?.dataset.follow) follow(live);
else if (live) setTimeout(poll, POLL_MS, live);
for (const link of all(".side [aria-current]")) link.parentElement?.scrollTo(link.offsetLeft - 140, 0);
setInterval(showTimes, 30_000);
enliven();
