// Whatever a model or a tool wrote goes into the page through textContent, never as HTML.

const [log, status, text, send, stop] = ["log", "status", "text", "send", "stop"].map((id) => document.getElementById(id));
const ENDINGS = { completed: "", no_output: "No answer was given.", cancelled: "Stopped.", awaiting_approval: "" };

if (!location.hash) history.replaceState(null, "", `#${crypto.randomUUID()}`);
const conversation = `api/conversations/${encodeURIComponent(location.hash.slice(1))}`;
let live = null; // The run that is being followed: { id, source }.

async function api(path, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body ? post : {});
  if (response.status === 409) throw new Error("This conversation is busy in another tab.");
  if (!response.ok) throw new Error(`The request failed (${response.status}).`);
  return response.json();
}

function add(className, content, parent = log, tag = "div") {
  const element = parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: content }));
  log.scrollTop = log.scrollHeight;
  return element;
}

const describe = (call) => `${call.name ?? "unknown tool"} ${JSON.stringify(call.arguments ?? {})}`;

function setLive(run) {
  live?.source.close();
  live = run;
  send.disabled = Boolean(run);
  stop.disabled = !run;
}

// Draw the conversation from the store. An unfinished run is drawn from its events, so its stored replies are left out.
async function load(notice = "") {
  const saved = await api(conversation).catch(() => null);
  if (!saved) {
    status.textContent = "Reconnecting…";
    return setTimeout(load, 1000);
  }
  const running = saved.state === "live" || saved.state === "interrupted";
  const end = running ? saved.messages.findLastIndex((message) => message.role === "user") + 1 : undefined;
  log.replaceChildren();
  for (const message of saved.messages.slice(0, end)) {
    add(message.role, message.text).classList.toggle("incomplete", message.incomplete);
  }
  if (running) follow(saved.run_id);
  else {
    setLive(null);
    saved.pending.forEach(askApproval);
    status.textContent = "";
  }
  if (notice) status.textContent = notice;
}

function follow(id) {
  const source = new EventSource(`api/runs/${id}/events`);
  const bubbles = new Map(), tools = new Map(), pending = new Map();
  let ending = null;
  setLive({ id, source });
  source.onopen = () => (status.textContent = "Working…");
  source.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    switch (event.type) {
      case "TextDelta":
        if (!bubbles.has(event.attempt)) bubbles.set(event.attempt, add("assistant", ""));
        bubbles.get(event.attempt).append(event.text);
        log.scrollTop = log.scrollHeight;
        break;
      case "AttemptDiscarded":
        bubbles.get(event.attempt)?.remove();
        bubbles.delete(event.attempt);
        break;
      case "ToolStarted":
      case "ToolCompleted":
        if (!tools.has(event.call_id)) tools.set(event.call_id, add("tool", ""));
        tools.get(event.call_id).textContent = `${describe(event)}: ${event.outcome ?? "running…"}`;
        break;
      case "ApprovalRequested":
        pending.set(event.approval_id, { ...event, id: event.approval_id });
        break;
      case "ApprovalAnswered":
        pending.delete(event.approval_id);
        break;
      case "RunStarted": // A run goes on after an approval or a crash, so an ending is final only if nothing follows.
        ending = null;
        break;
      case "RunCompleted":
      case "RunFailed":
        ending = event;
    }
  };
  // This also fires when the server ends the stream. Left open, an EventSource reconnects with Last-Event-ID.
  source.onerror = () => {
    if (ending) return finish(ending, pending);
    status.textContent = "Reconnecting…";
    if (source.readyState === EventSource.CLOSED) setTimeout(load, 1000);
  };
}

function finish({ type, stop_cause: cause }, pending) {
  setLive(null);
  const last = log.lastElementChild;
  if (last?.matches(".assistant") && ["cancelled", "truncated", "refused"].includes(cause)) last.classList.add("incomplete");
  if (cause === "awaiting_approval") pending.forEach(askApproval);
  status.textContent = type === "RunFailed" ? "The run failed." : (ENDINGS[cause] ?? `The run stopped early: ${cause}.`);
}

function askApproval(call) {
  const card = add("approval", `Allow ${describe(call)}?\n`);
  for (const [label, approved] of [["Approve", true], ["Deny", false]]) {
    add("", label, card, "button").onclick = () => {
      for (const button of log.querySelectorAll("button")) button.disabled = true;
      api(`${conversation}/approvals`, { approval_id: call.id, approved }).then(() => load(), (error) => load(error.message));
    };
  }
}

document.querySelector("form").onsubmit = async (event) => {
  event.preventDefault();
  const message = text.value;
  send.disabled = true;
  try {
    const { run_id } = await api(`${conversation}/messages`, { text: message });
    for (const card of log.querySelectorAll(".approval")) card.remove(); // A new prompt denies what is pending.
    add("user", message);
    text.value = "";
    follow(run_id);
  } catch (error) {
    load(error.message);
  }
};
stop.onclick = () => api(`api/runs/${live.id}/cancel`, {}).catch((error) => (status.textContent = error.message));
addEventListener("hashchange", () => location.reload());
load();
