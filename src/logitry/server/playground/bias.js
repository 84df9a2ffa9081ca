import { call } from "./api.js";
import { button, byId, element, spelt } from "./dom.js";

const entries = new Map(); // from a row of the list to its token ids and its field

/** A bias acts on single tokens: for a word, on its first one, with and without a leading space. */
async function tokensOf(word) {
  if (/^#\d+$/.test(word)) return [Number(word.slice(1))];
  const forms = [word, ` ${word}`].map((prompt) => call("tokenize", { prompt, add_special_tokens: false }));
  return [...new Set((await Promise.all(forms)).map(({ tokens }) => tokens[0]))];
}

export async function addBias(word, value, changed) {
  const tokens = await tokensOf(word);
  const texts = await Promise.all(tokens.map(async (token) => (await call("detokenize", { tokens: [token] })).prompt));
  const chips = texts.map((text, place) => element("code", { title: `Token ${tokens[place]}` }, spelt(text)));
  const field = element("input", { type: "number", min: -100, max: 100, step: "any", value });
  field.ariaLabel = `Bias of ${word}`;
  const remove = () => {
    entries.delete(row);
    row.remove();
    byId("bias-word").focus();
    changed();
  };
  const row = element(
    "li",
    { className: "row tight" },
    element("span", { className: "chips" }, ...chips),
    field,
    button("×", remove, { ariaLabel: `Remove the bias of ${word}` }),
  );
  entries.set(row, { tokens, field });
  byId("biases").append(row);
  changed();
}

export function readBias() {
  const pairs = [...entries.values()].flatMap(({ tokens, field }) => tokens.map((id) => [id, Number(field.value)]));
  return pairs.length ? { logit_bias: Object.fromEntries(pairs) } : {};
}
