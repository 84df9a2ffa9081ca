import { byId } from "./dom.js";

export const key = () => byId("key").value.trim();

/** Routes are relative, so that the page also works under a proxy's prefix. */
async function send(route, body, signal) {
  const headers = { "Content-Type": "application/json", ...(key() && { Authorization: `Bearer ${key()}` }) };
  const response = await fetch(route, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  if (response.status === 401) {
    byId("key-field").hidden = false;
    throw Object.assign(new Error("This server needs its API key. Enter it above."), { param: "key" });
  }
  if (!response.ok) throw failure(await response.json());
  return response;
}

const failure = ({ error }) => Object.assign(new Error(error.message), { param: error.param });

export const call = async (route, body) => (await send(route, body)).json();

export async function* chunks(route, body, signal) {
  const reader = (await send(route, body, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const events = (unfinished + read.value).split("\n\n");
    unfinished = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw failure(chunk);
      yield chunk;
    }
  }
  throw new Error("The connection closed before the answer ended.");
}
