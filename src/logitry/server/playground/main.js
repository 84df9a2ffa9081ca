import { call, chunks, key } from "./api.js";
import { addBias, readBias } from "./bias.js";
import { buildControls, readControls, setControls } from "./controls.js";
import { button, byId } from "./dom.js";
import { addMessage, readMessages } from "./messages.js";
import { Output } from "./output.js";
import * as snippets from "./snippets.js";
import { hideAlternatives, promptTokensOf, tokensOf } from "./tokens.js";
import { tree } from "./tree.js";

const CITY = {
  type: "object",
  properties: { city: { type: "string" }, country: { type: "string" }, has_a_port: { type: "boolean" } },
  required: ["city", "country", "has_a_port"],
  additionalProperties: false,
};
const EXAMPLES = {
  Sample: ["Write a short poem about the sea.", { temperature: 0.7 }],
  Beams: ["What is Paris known for? Answer in a few words.", { beam_width: 5, guided_regex: "[A-Z][a-z ,]+\\." }],
  Classify: ["I loved this film. Is that positive or negative?", { beam_width: 2, guided_choice: "Positive\nNegative" }],
  JSON: ["Describe Lisbon in JSON.", { temperature: 0, guided_json: JSON.stringify(CITY) }],
};

const form = byId("form");
const isChat = () => form.elements.mode.value === "chat";
let model = "";
let running = null;

function request() {
  const { logprobs, ...controls } = readControls();
  const reporting = isChat() ? { logprobs: true, top_logprobs: logprobs } : { logprobs };
  return {
    route: isChat() ? "v1/chat/completions" : "v1/completions",
    body: {
      ...(model && { model }),
      ...(isChat() ? { messages: readMessages() } : { prompt: byId("prompt").value }),
      ...controls,
      ...readBias(),
      ...(logprobs !== undefined && reporting),
    },
  };
}

function refresh() {
  byId("messages").hidden = byId("add-message").hidden = !isChat();
  byId("prompt").hidden = isChat();
  byId("snippet").textContent = snippets[form.elements.language.value](request(), key() !== "");
  byId("copy").textContent = "Copy";
}

/** Runs `action`, and shows its failure beside the field at fault. */
async function attempt(action) {
  byId("error").hidden = true;
  for (const field of document.querySelectorAll("[aria-invalid]")) field.ariaInvalid = null;
  try {
    await action();
  } catch (error) {
    if (error.name === "AbortError") return;
    Object.assign(byId("error"), { hidden: false, textContent: error.message });
    const field = byId(error.param === "top_logprobs" ? "logprobs" : error.param);
    field?.closest("details")?.setAttribute("open", "");
    field?.setAttribute("aria-invalid", "true");
    field?.focus();
  }
}

async function connect() {
  model = (await call("v1/models")).data[0].id;
  byId("model").textContent = model;
  refresh();
}

async function run() {
  running?.abort();
  const mine = (running = new AbortController());
  byId("abort").disabled = false;
  byId("status").textContent = "Running…";
  byId("tree-card").hidden = true;
  byId("outputs").replaceChildren();
  hideAlternatives();
  let summary = "";
  try {
    summary = await stream(request(), mine.signal);
  } finally {
    if (running === mine) {
      byId("abort").disabled = true;
      byId("status").textContent = mine.signal.aborted ? "Stopped" : summary;
    }
  }
}

async function stream({ route, body }, signal) {
  const start = performance.now();
  const scoresPrompt = body.prompt_logprobs !== undefined;
  const extras = { stream: true, stream_options: { include_usage: true }, return_token_ids: scoresPrompt };
  const outputs = [];
  let usage;
  for await (const chunk of chunks(route, { ...body, ...extras }, signal)) {
    usage = chunk.usage;
    for (const choice of chunk.choices) {
      const report = body.messages ? chunk : choice;
      if (report.prompt_logprobs && choice.index === 0) showPrompt(report);
      while (outputs.length <= choice.index) outputs.push(newOutput(outputs.length));
      const output = outputs[choice.index];
      output.addText(choice.text ?? choice.delta.content, body.logprobs === undefined);
      output.addTokens(tokensOf(choice.logprobs));
      if (choice.finish_reason) finish(output, choice, Boolean(body.messages));
    }
  }
  if (body.beam_width && outputs[0].tokens.length) {
    byId("tree").replaceChildren(tree(outputs.map(({ tokens, score }, rank) => ({ tokens, score, rank }))));
    byId("tree-card").hidden = false;
  }
  const seconds = (performance.now() - start) / 1000;
  return `${usage.prompt_tokens} tokens in, ${usage.completion_tokens} out, ${seconds.toFixed(2)} s`;
}

function newOutput(index) {
  const output = new Output(`#${index + 1}`);
  byId("outputs").append(output.element);
  return output;
}

function showPrompt(report) {
  const prompt = new Output("Prompt");
  prompt.addTokens(promptTokensOf(report));
  byId("outputs").prepend(prompt.element);
}

function finish(output, choice, chat) {
  output.finish(choice);
  const reply = () => {
    addMessage("assistant", output.text, refresh);
    addMessage("user", "", refresh).focus();
  };
  if (chat) output.heading.append(button("Reply", reply, { className: "small end" }));
}

function showExample(name) {
  const [question, controls] = EXAMPLES[name];
  form.elements.mode.value = "chat";
  setControls({ max_tokens: 100, logprobs: 5, ...controls }, Object.keys(controls));
  byId("messages").replaceChildren();
  addMessage("user", question, refresh);
}

async function biasWord() {
  const word = byId("bias-word").value.trim();
  if (!word) return;
  await addBias(word, byId("bias-value").value, refresh);
  byId("bias-word").value = "";
}

async function copy() {
  getSelection().selectAllChildren(byId("snippet"));
  await navigator.clipboard?.writeText(byId("snippet").textContent);
  byId("copy").textContent = navigator.clipboard ? "Copied" : "Press Ctrl+C"; // plain HTTP has no clipboard
}

buildControls();
showExample("Sample");
for (const name in EXAMPLES) byId("examples").append(button(name, () => showExample(name), { className: "small" }));
form.oninput = refresh;
form.onsubmit = (event) => {
  event.preventDefault();
  attempt(run);
};
document.onkeydown = (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key !== "Enter") return;
  if (event.ctrlKey || event.metaKey) attempt(run);
  else if (event.target.matches("#bias-word, #bias-value")) attempt(biasWord);
  else return;
  event.preventDefault();
};
byId("abort").onclick = () => running.abort();
byId("add-message").onclick = () => addMessage("user", "", refresh).focus();
byId("bias-add").onclick = () => attempt(biasWord);
byId("copy").onclick = () => attempt(copy);
byId("key").onchange = () => attempt(connect);
attempt(connect);
