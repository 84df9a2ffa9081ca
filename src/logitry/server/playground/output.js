import { element } from "./dom.js";
import { bytesOf, tokenElement, walkTokens } from "./tokens.js";

/** One choice, as it arrives. */
export class Output {
  text = "";
  tokens = [];
  #decoder = new TextDecoder();
  #facts = element("span", { className: "quiet" });
  #body = element("div", { className: "text", tabIndex: 0, onkeydown: walkTokens, role: "group" });

  constructor(title) {
    this.heading = element("div", { className: "row" }, element("h3", {}, title), this.#facts);
    this.element = element("article", {}, this.heading, this.#body);
    this.#body.ariaLabel = `${title}. The arrow keys show each token's alternatives.`;
  }

  addText(text, shown) {
    this.text += text;
    if (shown) this.#body.append(text);
  }

  addTokens(tokens) {
    for (const token of tokens) {
      token.text = this.#decoder.decode(bytesOf(token.label), { stream: true });
      this.tokens.push(token);
      this.#body.append(tokenElement(token, token.text));
    }
  }

  finish({ finish_reason, stop_reason, score, item_index }) {
    this.score = score;
    this.#facts.textContent = [
      score !== undefined && `score ${score.toFixed(3)}`,
      item_index !== undefined && `item ${item_index}`,
      stop_reason === undefined ? finish_reason : `${finish_reason}: ${JSON.stringify(stop_reason)}`,
    ].filter(Boolean).join(" · ");
    this.#markUnspoken();
  }

  /** End tokens, special tokens and stop strings were generated, but are not in the text. */
  #markUnspoken() {
    let place = 0;
    for (const span of this.#body.children) {
      const piece = span.textContent;
      if (this.text.startsWith(piece, place)) place += piece.length;
      else if (place < this.text.length && piece.startsWith(this.text.slice(place))) place = this.text.length;
      else span.classList.add("unspoken");
    }
  }
}
