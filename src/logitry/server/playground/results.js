// Sends a request, and draws what comes back.
import { call, chunks } from "./api.js";
import { button, byId, element } from "./dom.js";
import { Output } from "./output.js";
import { hideAlternatives, promptTokensOf, tokensOf } from "./tokens.js";
import { drawTree } from "./tree.js";

export function clear() {
  byId("tree-card").hidden = true;
  byId("outputs").replaceChildren();
  hideAlternatives();
}

export async function rank({ route, body }, signal) {
  const { data, usage } = await call(route, body, signal);
  const bars = data[0].map(({ text, probability }) => {
    const share = element("span", { className: "quiet" }, `${(100 * probability).toPrecision(3)}%`);
    return element("label", { className: "bar" }, element("span", {}, text), element("meter", { value: probability }), share);
  });
  byId("outputs").append(...bars);
  return `${usage.prompt_tokens} tokens in`;
}

/** `finished` is given each output when it ends. */
export async function stream({ route, body }, signal, finished) {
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
      output.add(choice.delta ?? choice, tokensOf(choice.logprobs), body.logprobs !== undefined);
      if (!choice.finish_reason) continue;
      output.finish(choice);
      finished(output, choice);
    }
  }
  if (body.beam_width && outputs[0].tokens.length) showTree(outputs);
  return `${usage.prompt_tokens} tokens in, ${usage.completion_tokens} out`;
}

function newOutput(index) {
  const output = new Output(`#${index + 1}`);
  byId("outputs").append(output.element);
  return output;
}

function showPrompt(report) {
  const prompt = new Output("Prompt");
  prompt.add({}, promptTokensOf(report), true);
  byId("outputs").prepend(prompt.element);
}

function showTree(outputs) {
  const light = drawTree(outputs.map(({ tokens, score }, rank) => ({ tokens, score, rank })));
  outputs.forEach(({ actions }, rank) => actions.prepend(button("Path", () => light(rank), { className: "small" })));
  byId("tree-card").hidden = false;
}
