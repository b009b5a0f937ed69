// Turning a view into elements. What a user, a model or a tool wrote becomes text, never HTML.

const OUTCOMES = { ok: "Done", finished: "Done", rejected: "Not done", unknown: "Outcome unknown" };
const STOPS = { cancelled: "Stopped.", refused: "The request was declined.", no_output: "No answer was given." };

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const div = (className, ...children) => element("div", { className }, ...children);

// chat.js handles the click, by the action's name.
function button(label, action, value, properties) {
  return element("button", { name: action, value, ...properties }, label);
}

// Make these the parent's children. One that has not changed stays, with its focus and selection, and is not read again.
export function update(parent, children) {
  const ids = new Set(children.map((child) => child.id));
  for (const old of [...parent.children]) if (!ids.has(old.id)) old.remove();
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (old?.id !== child.id) parent.insertBefore(child, old ?? null);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
}

export function message({ role, agent, text, incomplete }) {
  const speaker = role === "user" ? "You" : (agent ?? "Assistant");
  const note = incomplete && div("note", "Incomplete");
  return div(`message ${role}`, div("speaker", speaker), div("text", text), note);
}

// The server sends only http and https URLs. A source that is cited twice is listed once.
function sources(citations) {
  const distinct = new Map(citations.map((source) => [source.url ?? source.title, source]));
  const entries = [...distinct.values()].map(({ url, title }) =>
    element("li", {}, url ? element("a", { href: url, target: "_blank", rel: "noreferrer" }, title || url) : title || "Untitled"),
  );
  return element("ol", { className: "sources", ariaLabel: "Sources" }, ...entries);
}

function answer(item, view) {
  const row = message(item);
  const address = `api/conversations/${encodeURIComponent(view.id)}/images/${item.id}`;
  row.append(...item.media.map((_, index) => element("img", { src: `${address}/${index}`, alt: "An image made by the assistant" })));
  if (item.citations.length) row.append(sources(item.citations));
  return row;
}

export function queued(sent, view) {
  const why = { idle: "Sending…", waiting: "Queued until you approve or deny" }[view.state] ?? "Queued";
  const row = message({ role: "user", text: sent.text });
  row.append(div("note", why, " ", button("Withdraw", "withdraw", sent.id)));
  row.id = `queued-${sent.id}`;
  return row;
}

// A row for each message, call and stop. A call's row also has its approvals, their decisions and its result.
export function rows(view, mayDecide) {
  const byCall = Map.groupBy(view.items, (item) => item.call_id);
  return view.items.flatMap((item) => {
    let row;
    if (item.kind === "message") row = item.role === "user" ? message(item) : answer(item, view);
    else if (item.kind === "hosted") row = div("call", div("name", describe(item)));
    else if (item.kind === "stop") row = stop(item, view);
    else if (item === byCall.get(item.call_id)[0]) row = call(byCall.get(item.call_id), view, mayDecide);
    else return [];
    row.id = `item-${item.id}`;
    return [row];
  });
}

function stop(item, view) {
  if (item.cause !== "failed") return div("stop", STOPS[item.cause] ?? `The answer stopped early (${item.cause}).`);
  const mayRetry = item === view.items.at(-1) && view.state === "idle";
  return div("stop failed", "The assistant could not answer. ", mayRetry && button("Try again", "retry", item.run_id));
}

function call(items, view, mayDecide) {
  const result = items.find((item) => item.kind === "result");
  const approvals = items.filter((item) => item.kind === "approval");
  const handoff = items[0].name?.match(/^transfer_to_(.+)/);
  if (handoff && result?.outcome === "ok") return div("handoff", `Transferred to ${handoff[1]}`);
  const row = div("call");
  // An approval has the arguments that would really run, which may differ from those that the model wrote.
  if (approvals.length) row.append(...approvals.flatMap((each) => approval(each, items, view, mayDecide)));
  else row.append(div("name", describe(items[0])));
  if (result) row.append(div("result", OUTCOMES[result.outcome] ?? "Failed", result.text && `: ${result.text}`));
  else if (!approvals.length) row.append(div("result", "No result yet"));
  return row;
}

function approval(asked, items, view, mayDecide) {
  const decided = items.find((item) => item.kind === "decision" && item.approval_id === asked.approval_id);
  const name = div("name", describe(decided?.arguments ? { ...asked, arguments: decided.arguments } : asked));
  if (decided) return [name, div("decision", decided.decision === "deny" ? "Denied" : "Approved")];
  if (items.some((item) => item.kind === "result")) return [name, div("decision", "Not approved")];
  const disabled = !mayDecide || !view.pending.some((pending) => pending.id === asked.approval_id);
  const choice = (label, action, className) =>
    button(label, action, asked.approval_id, { className, disabled, ariaLabel: `${label} ${describe(asked)}` });
  return [name, div("decision open", choice("Approve", "approve", "primary"), choice("Deny", "deny", ""))];
}

const describe = (item) => `${item.name ?? "A tool"} ${item.arguments ? JSON.stringify(item.arguments) : ""}`;
