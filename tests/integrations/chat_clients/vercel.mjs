// `Chat` is the state that `useChat` holds.
import { Chat } from "@ai-sdk/react";
import { DefaultChatTransport, isToolUIPart, validateUIMessages } from "ai";

export async function vercelPage(url) {
  const messages = await (await fetch(`${url}/vercel/thread/messages`)).json();
  if (messages.length) await validateUIMessages({ messages });
  const asked = [];
  const onToolCall = ({ toolCall }) => void asked.push(toolCall);
  let lastRequest;
  let isCut = false;
  let cut = () => {};
  // This can break a response's body as a lost network does.
  const unreliable = async (address, request) => {
    if (request.method === "POST") lastRequest = request.body;
    const response = await fetch(address, request);
    if (!isCut || !response.body) return response;
    const start = (controller) => void (cut = () => controller.error(new TypeError("network error")));
    return new Response(response.body.pipeThrough(new TransformStream({ start })), response);
  };
  const transport = new DefaultChatTransport({ api: `${url}/vercel`, fetch: unreliable });
  const chat = new Chat({ id: "thread", messages, transport, onToolCall });
  const prompts = () => chat.messages.filter(({ role }) => role === "user");
  const waiting = () => chat.lastMessage?.parts.filter((part) => isToolUIPart(part) && part.state === "approval-requested") ?? [];
  return {
    state: () => ({
      messages: chat.messages,
      error: chat.error?.message ?? null,
      waiting: waiting().map((part) => part.type.slice("tool-".length)),
      asked: asked.map(({ toolName, input }) => [toolName, input]),
      lastRequest,
    }),
    stop: () => (isCut ? cut() : chat.stop()),
    async say({ text, unsent = [], image, byNetwork = false }) {
      for (const text of unsent) chat.messages = [...chat.messages, { id: chat.generateId(), role: "user", parts: [{ type: "text", text }] }];
      isCut = byNetwork;
      await chat.sendMessage({ text, files: image ? [{ type: "file", mediaType: "image/png", url: image }] : [] });
      isCut = false;
    },
    regenerate: () => chat.regenerate(),
    edit: ({ index, text }) => chat.sendMessage({ text, messageId: prompts()[index].id }),
    reconnect: () => chat.resumeStream(),
    async decide({ answers }) {
      for (const [index, { approval }] of waiting().slice(0, answers.length).entries()) {
        const { approved, reason, ...more } = answers[index];
        const edit = (part) => (part.approval?.id === approval.id ? { ...part, approval: { ...approval, ...more } } : part);
        chat.messages = chat.messages.map((message) => ({ ...message, parts: message.parts.map(edit) }));
        await chat.addToolApprovalResponse({ id: approval.id, approved, reason });
      }
      await chat.sendMessage();
    },
    async giveResult({ output }) {
      const { toolName, toolCallId } = asked.at(-1);
      await chat.addToolOutput({ tool: toolName, toolCallId, output });
      await chat.sendMessage();
    },
  };
}
