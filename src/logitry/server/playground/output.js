import { element } from "./dom.js";
import { bytesOf, tokenElement, walkTokens } from "./tokens.js";

const textBox = () => element("div", { className: "text", tabIndex: 0, onkeydown: walkTokens, role: "group" });

/** One choice, as it arrives. */
export class Output {
  text = "";
  tokens = [];
  actions = element("span", { className: "row end" });
  #thought = "";
  #decoder = new TextDecoder();
  #facts = element("span", { className: "quiet" });
  #body = textBox();
  #thinking = textBox();
  #fold = element("details", { className: "thinking", hidden: true }, element("summary", {}, "Thinking"), this.#thinking);

  constructor(title) {
    const heading = element("div", { className: "row" }, element("h3", {}, title), this.#facts, this.actions);
    this.element = element("article", {}, heading, this.#fold, this.#body);
    this.#body.ariaLabel = `${title}. The arrow keys show each token's alternatives.`;
  }

  /** With `byToken`, the tokens are drawn in place of the text. They include those of the thinking. */
  add({ text, content, reasoning }, tokens, byToken) {
    const answer = text ?? content ?? "";
    const isStillThinking = !this.text;
    this.text += answer;
    this.#thought += reasoning ?? "";
    this.#fold.hidden = !this.#thought;
    for (const token of tokens) {
      token.text = this.#decoder.decode(bytesOf(token.label), { stream: true });
      this.tokens.push(token);
      this.#body.append(tokenElement(token, token.text));
    }
    if (!byToken) {
      this.#thinking.append(reasoning ?? "");
      this.#body.append(answer);
    } else if (this.#thought && isStillThinking) this.#foldThinking();
  }

  #foldThinking() {
    const spelt = this.#thinking.textContent + this.#body.textContent;
    const thoughtEnd = spelt.indexOf(this.#thought) + this.#thought.length;
    const answerStart = this.text ? spelt.indexOf(this.text, thoughtEnd) : thoughtEnd;
    let place = this.#thinking.textContent.length;
    for (const span of [...this.#body.children]) {
      place += span.textContent.length;
      if (place <= Math.max(answerStart, thoughtEnd)) this.#thinking.append(span);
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
      // Some tokenizers drop a token's space, at the start of a text or before a mark.
      const dropsSpace = place < this.text.length && this.text[place] !== " ";
      const piece = dropsSpace ? span.textContent.replace(/^ /, "") : span.textContent;
      if (this.text.startsWith(piece, place)) place += piece.length;
      else if (place < this.text.length && piece.startsWith(this.text.slice(place))) place = this.text.length;
      else span.classList.add("unspoken");
    }
  }
}
