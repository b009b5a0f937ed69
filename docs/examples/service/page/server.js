// Talking to the routes in app.py.

// A browser has six connections to an HTTP/1.1 server for all of its tabs, so only this many may hold a stream.
const STREAMS = 3;
const REASONS = {
  ConversationBusy: "The assistant is busy. Try again when it has finished.",
  ConfigError: "That is not possible now. It may have been done in another tab.",
  InboxFull: "Too many messages are waiting.",
  WrongUser: "There is no such conversation.",
};

export class Unreachable extends Error {}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// A GET, or with a body a POST. What it throws has a message for the user.
export async function api(path, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const signal = AbortSignal.timeout(20_000);
  const response = await fetch(`api/${path}`, body ? { ...post, signal } : { signal }).catch(() => null);
  if (!response || response.status > 501) throw new Unreachable("The server cannot be reached.");
  if (response.ok) return response.json();
  const { detail, error } = await response.json().catch(() => ({}));
  if (typeof detail === "string") throw new Error(detail);
  throw new Error(REASONS[error] ?? `The server refused the request (${response.status}).`);
}

// Give `onEvent` the conversation's events until `signal` aborts. A tab with no stream asks for a view each second.
export async function watch(path, signal, onEvent) {
  while (!signal.aborted) {
    if (!document.hidden) {
      await streamIfFree(path, signal, onEvent);
      const event = await api(path).then(
        (view) => ({ type: "View", ...view }),
        (error) => ({ type: "Lost", error }),
      );
      if (!signal.aborted) onEvent(event);
    }
    await sleep(document.hidden ? 200 : 1000);
  }
}

async function streamIfFree(path, signal, onEvent) {
  for (let place = 0; place < STREAMS; place++) {
    const use = (lock) => lock && stream(path, signal, onEvent);
    if (await navigator.locks.request(`stream ${place}`, { ifAvailable: true }, use)) return;
  }
}

// It lasts until the connection breaks, the tab is hidden or `signal` aborts.
async function stream(path, signal, onEvent) {
  if (signal.aborted) return true;
  const source = new EventSource(`api/${path}/stream`);
  source.onmessage = ({ data }) => onEvent(JSON.parse(data));
  await new Promise((resolve) => {
    source.onerror = resolve;
    signal.onabort = resolve;
    document.onvisibilitychange = resolve;
  });
  source.close();
  return true;
}
