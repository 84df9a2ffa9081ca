import { byId, element, spelt } from "./dom.js";

// A token is {label, logprob, alternatives: [{label, logprob}]}. The label of a part of a character is "bytes:\xe2".

export function tokensOf(logprobs) {
  const plain = ({ token, logprob }) => ({ label: token, logprob });
  if (!logprobs) return [];
  if (logprobs.content) {
    return logprobs.content.map((each) => ({ ...plain(each), alternatives: each.top_logprobs.map(plain) }));
  }
  return logprobs.tokens.map((label, place) => ({
    label,
    logprob: logprobs.token_logprobs[place],
    alternatives: Object.entries(logprobs.top_logprobs[place]).map(([token, logprob]) => plain({ token, logprob })),
  }));
}

export function promptTokensOf({ prompt_logprobs, prompt_token_ids }) {
  const plain = ({ decoded_token, logprob }) => ({ label: decoded_token, logprob });
  return prompt_logprobs.flatMap((entry, place) =>
    entry ? [{ ...plain(entry[prompt_token_ids[place]]), alternatives: Object.values(entry).map(plain) }] : [],
  );
}

export function bytesOf(label) {
  if (!/^bytes:(\\x[0-9a-f]{2})+$/.test(label)) return new TextEncoder().encode(label);
  return Uint8Array.from(label.split("\\x").slice(1), (digits) => parseInt(digits, 16));
}

export function tokenElement(token, text) {
  const span = element("span", { className: "token", tabIndex: -1 }, text);
  span.classList.toggle("breaks", text.startsWith("\n"));
  span.style.setProperty("--chance", Math.exp(token.logprob).toFixed(3));
  span.onmouseenter = span.onfocus = () => showAlternatives(span, token);
  span.onmouseleave = span.onblur = hideAlternatives;
  return span;
}

/** A text is one tab stop, inside which the arrow keys walk the tokens. */
export function walkTokens(event) {
  const tokens = [...event.currentTarget.querySelectorAll(".token")];
  const place = tokens.indexOf(document.activeElement);
  const next = { ArrowRight: place + 1, ArrowLeft: place - 1, Home: 0, End: tokens.length - 1 }[event.key];
  if (next === undefined) return;
  event.preventDefault();
  tokens[next]?.focus();
}

export function hideAlternatives() {
  byId("alternatives").hidden = true;
  document.querySelector("[aria-describedby=alternatives]")?.removeAttribute("aria-describedby");
}

function showAlternatives(span, token) {
  const others = token.alternatives.filter(({ label }) => label !== token.label);
  const rows = [token, ...others].sort((a, b) => b.logprob - a.logprob).map((each) => {
    const chance = Math.exp(each.logprob);
    const cells = [element("code", {}, spelt(each.label)), element("span", {}, `${(100 * chance).toPrecision(3)}%`)];
    const row = element("div", { className: each === token ? "chosen" : "" }, ...cells);
    row.style.setProperty("--chance", chance.toFixed(3));
    return row;
  });
  hideAlternatives();
  const panel = byId("alternatives");
  panel.replaceChildren(...rows);
  panel.hidden = false;
  span.setAttribute("aria-describedby", "alternatives");
  const box = span.getBoundingClientRect();
  const left = Math.min(box.left, document.documentElement.clientWidth - panel.offsetWidth - 8);
  const fitsBelow = box.bottom + panel.offsetHeight + 6 < innerHeight;
  panel.style.left = `${left + scrollX}px`;
  panel.style.top = `${Math.max(fitsBelow ? box.bottom + 6 : box.top - panel.offsetHeight - 6, 0) + scrollY}px`;
}
