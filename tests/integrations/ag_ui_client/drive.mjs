// Plays steps through the official client, and prints what it holds after each: node drive.mjs URL STEPS_AS_JSON
// A step: { say, answer (a payload for every interrupt), path, dropAt (disconnect once this text has come) }.
import { HttpAgent } from "@ag-ui/client";

const [url, steps] = [process.argv[2], JSON.parse(process.argv[3])];
const agent = new HttpAgent({ url, threadId: "thread" });
const reports = [];
for (const [index, step] of steps.entries()) {
  const seen = [];
  let thrown = null;
  agent.url = url + (step.path ?? "/agent");
  if (step.say) agent.addMessage({ id: `user-${index}`, role: "user", content: step.say });
  const resume = step.answer && agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload: step.answer }));
  const onEvent = ({ event }) => {
    seen.push(structuredClone(event));
    if (step.dropAt && event.delta === step.dropAt) setTimeout(() => agent.abortRun(), 20);
  };
  await agent.runAgent({ resume, abortController: new AbortController() }, { onEvent }).catch((error) => (thrown = String(error)));
  reports.push(structuredClone({ messages: agent.messages, events: seen, thrown }));
}
console.log(JSON.stringify(reports));
