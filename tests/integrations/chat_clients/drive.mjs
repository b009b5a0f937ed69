// Works a real client as a page would. It reads one command a line, and prints what the client then holds.
// A command is { open, url }, or { do, ...its arguments, stopAt }. With `stopAt`, Stop is pressed once that text shows.
import { createInterface } from "node:readline";
import { agUiPage } from "./ag_ui.mjs";
import { vercelPage } from "./vercel.mjs";

const pages = { "ag-ui": agUiPage, vercel: vercelPage };
let page;
for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  if (command.open) page = await pages[command.open](command.url);
  else {
    const pressStop = () => {
      if (!command.stopAt || !JSON.stringify(page.state().messages.at(-1) ?? "").includes(command.stopAt)) return;
      clearInterval(watching);
      page.stop();
    };
    const watching = setInterval(pressStop, 2);
    await page[command.do](command);
    clearInterval(watching);
  }
  console.log(JSON.stringify(page.state()));
}
