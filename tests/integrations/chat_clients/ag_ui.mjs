import { HttpAgent } from "@ag-ui/client";

const tools = [{ name: "locate", description: "Where the user is.", parameters: { type: "object", properties: { exact: { type: "boolean" } } } }];

export async function agUiPage(url) {
  const initialMessages = await (await fetch(`${url}/ag-ui/thread/messages`)).json();
  let lastRequest;
  const recording = (address, request) => ((lastRequest = request.body), fetch(address, request));
  const agent = new HttpAgent({ url: `${url}/ag-ui`, threadId: "thread", initialMessages, fetch: recording });
  const asked = [];
  let error = null;
  const calls = () => agent.messages.flatMap((message) => message.toolCalls ?? []);
  const subscriber = {
    onRunErrorEvent: ({ event }) => void (error = `${event.code}: ${event.message}`),
    onRunFinishedEvent: ({ pendingToolCallIds = [] }) => void asked.push(...calls().filter(({ id }) => pendingToolCallIds.includes(id))),
  };
  async function run(parameters) {
    error = null;
    await agent.runAgent({ tools, ...parameters }, subscriber).catch((thrown) => (error = String(thrown)));
  }
  const add = (message) => agent.addMessage({ id: crypto.randomUUID(), ...message });
  const prompts = () => agent.messages.filter(({ role }) => role === "user");
  const keepUpTo = (prompt, content) => agent.setMessages([...agent.messages.slice(0, agent.messages.indexOf(prompt)), { ...prompt, content }]);
  return {
    state: () => ({
      messages: agent.messages,
      error,
      waiting: agent.pendingInterrupts.map(({ metadata }) => metadata.name),
      asked: asked.map((call) => [call.function.name, JSON.parse(call.function.arguments)]),
      lastRequest,
    }),
    stop: () => agent.abortRun(),
    say({ text, unsent = [], image }) {
      for (const content of unsent) add({ role: "user", content });
      const source = image?.startsWith("data:") ? { type: "data", mimeType: "image/png", value: image.split(",")[1] } : { type: "url", value: image };
      add({ role: "user", content: image ? [{ type: "text", text }, { type: "image", source }] : text });
      const resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "cancelled" }));
      return run(resume.length ? { resume } : {});
    },
    regenerate: () => (keepUpTo(prompts().at(-1), prompts().at(-1).content), run()),
    edit: ({ index, text }) => (keepUpTo(prompts()[index], text), run()),
    reconnect() {
      agent.pendingInterrupts = []; // The client would refuse to send. The replay brings them back.
      return run({ forwardedProps: { reconnect: true } });
    },
    decide({ answers }) {
      // The client lets nobody answer only some interrupts, so this one forgets the others.
      agent.pendingInterrupts = agent.pendingInterrupts.slice(0, answers.length);
      return run({ resume: agent.pendingInterrupts.map(({ id }, index) => ({ interruptId: id, status: "resolved", payload: answers[index] })) });
    },
    giveResult: ({ output }) => (add({ role: "tool", toolCallId: asked.at(-1).id, content: output }), run()),
  };
}
