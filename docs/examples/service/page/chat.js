// The page shows the server's view of one conversation. An action only asks the server, and the next view tells the rest.

import { element, message, queued, rows, update } from "./draw.js";
import { api, sleep, Unreachable, watch } from "./server.js";

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((each) => [each.id, each]));
const STATES = { live: "Working…", interrupted: "Resuming…", waiting: "Waiting for your approval." };

let path; // The open conversation's route.
let watching; // Aborts when another is opened.
let view;
let unsent = null; // The { path, text, key } of a message that the server has not confirmed.
let sends = Promise.resolve(); // They go one at a time, since each takes its text out of the field.
let stopping = null; // The id of the run that is being stopped.
let mayDecide = true;
let follows = true; // Whether the reader is at the end, or was and has not scrolled up.
let lastTop = 0;

function open() {
  if (!location.hash) history.replaceState(null, "", `#${crypto.randomUUID()}`);
  path = `conversations/${encodeURIComponent(location.hash.slice(1))}`;
  view = { state: "loading", items: [], pending: [], queued: [] };
  ui.log.ariaLive = "off"; // A screen reader is not to read the whole history.
  ui.problem.textContent = "";
  ui.menu.open = false;
  ui.text.focus();
  draw();
  watching?.abort();
  watching = new AbortController();
  watch(path, watching.signal, onEvent);
}

function onEvent(event) {
  if (event.type === "View") {
    if (view.state !== "loading") ui.log.ariaLive = "polite";
    // A view has only the newest items. Those before them stay, unless there would be a gap.
    const overlap = view.items.findIndex((item) => item.id === event.items[0]?.id);
    const earlier = { items: [...view.items.slice(0, overlap), ...event.items], has_earlier: view.has_earlier };
    view = overlap > 0 ? { ...event, ...earlier } : event;
    draw();
  } else if (event.type === "Draft") {
    view.draft = event.draft;
    draw();
  } else if (event.type === "DraftDelta") {
    view.draft.text += event.text;
    keepingPlace(() => ui.draft.querySelector(".text").append(event.text));
  } else if (event.type === "Lost") {
    view.lost = event.error instanceof Unreachable ? "Reconnecting…" : event.error.message;
    draw();
  }
}

function draw() {
  const isRunning = view.state === "live" || view.state === "interrupted";
  const isStopping = isRunning && stopping === view.run_id;
  const status = view.lost ?? (isStopping ? "Stopping…" : (STATES[view.state] ?? ""));
  keepingPlace(() => {
    update(ui.log, rows(view, mayDecide));
    update(ui.queue, view.queued.map((sent) => queued(sent, view)));
    ui.draft.replaceChildren(view.draft ? message({ role: "assistant", ...view.draft }) : "");
    ui.earlier.hidden = !view.has_earlier;
  });
  if (ui.status.textContent !== status) ui.status.textContent = status;
  ui.stop.disabled = !isRunning || isStopping;
  document.title = view.title ?? "Order desk";
}

// Keep a reader at the end, but not just after a decision, when the next card would slide under the pointer.
function keepingPlace(change) {
  const { scrollHeight, scrollTop, clientHeight } = ui.scroller;
  if (scrollHeight - scrollTop - clientHeight < 8) follows = true;
  else if (scrollTop < lastTop) follows = false;
  change();
  const isChoosing = !mayDecide && ui.log.querySelector(".open");
  if (follows && !isChoosing) ui.scroller.scrollTop = ui.scroller.scrollHeight;
  lastTop = ui.scroller.scrollTop;
}

// The reason for a failure stays until the next action.
async function attempt(action) {
  ui.problem.textContent = "";
  ui.text.focus();
  try {
    await action();
  } catch (error) {
    keepingPlace(() => (ui.problem.textContent = error.message));
  }
}

async function send() {
  const text = ui.text.value;
  if (!text) return;
  if (unsent?.text !== text || unsent.path !== path) unsent = { path, text, key: crypto.randomUUID() };
  try {
    await api(`${path}/messages`, { text, key: unsent.key });
  } catch (error) {
    throw new Error(`Not sent. ${error.message}`);
  }
  unsent = null;
  if (ui.text.value.startsWith(text)) ui.text.value = ui.text.value.slice(text.length); // More may have been typed.
  ui.scroller.scrollTop = ui.scroller.scrollHeight;
}

// Decisions have a pause between them, so that the second half of a double click cannot make another.
async function decide(approval_id, approved) {
  mayDecide = false;
  draw();
  try {
    await api(`${path}/approvals`, { approval_id, approved });
  } finally {
    await sleep(600);
    mayDecide = true;
    draw();
  }
}

// It keeps trying while the server is away, since a restarted server would resume the run.
async function stop() {
  const run_id = view.run_id;
  stopping = run_id;
  draw();
  for (;;) {
    try {
      return await api("stop", { run_id });
    } catch (error) {
      if (!(error instanceof Unreachable)) throw error;
      await sleep(250);
    }
  }
}

async function showEarlier() {
  const first = view.items[0];
  const openedPath = path;
  const page = await api(`${path}?before=${first.id}`);
  if (path !== openedPath || view.items[0]?.id !== first.id) return;
  const fromEnd = ui.scroller.scrollHeight - ui.scroller.scrollTop;
  view = { ...view, items: [...page.items, ...view.items], has_earlier: page.has_earlier };
  ui.log.ariaLive = "off";
  draw();
  ui.scroller.scrollTop = ui.scroller.scrollHeight - fromEnd;
}

async function showList() {
  const link = ({ id, title }) => element("li", {}, element("a", { href: `#${id}` }, title));
  const links = await api("conversations").then((list) => list.map(link), (error) => [element("li", {}, error.message)]);
  ui.list.replaceChildren(...links);
}

const ACTIONS = {
  approve: (id) => decide(id, true),
  deny: (id) => decide(id, false),
  withdraw: (message_id) => api(`${path}/withdraw`, { message_id }),
  retry: (run_id) => api(`${path}/retry`, { run_id }),
};

ui.scroller.onclick = ({ target, detail: clicks }) => {
  if (!target.matches("button[name]")) return;
  if (clicks > 1) ui.text.focus();
  else attempt(() => ACTIONS[target.name](target.value));
};
// A click on a button that has just been disabled or replaced must not take the focus from the field.
ui.scroller.onmousedown = (event) => {
  if (event.target.closest(".decision")) event.preventDefault();
};
ui.form.onsubmit = (event) => {
  event.preventDefault();
  sends = sends.then(() => attempt(send));
};
ui.text.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  ui.form.requestSubmit();
};
ui.stop.onclick = async () => {
  await attempt(stop);
  stopping = null;
  draw();
};
ui.earlier.onclick = () => attempt(showEarlier);
ui.menu.ontoggle = () => ui.menu.open && showList();
ui.menu.onkeydown = (event) => {
  if (event.key !== "Escape") return;
  ui.menu.open = false;
  ui.text.focus();
};
addEventListener("hashchange", open);
open();
