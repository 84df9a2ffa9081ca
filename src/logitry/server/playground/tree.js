import { element } from "./dom.js";
import { tokenElement } from "./tokens.js";

/** The returned beams, with each shared beginning drawn once. `depth` tokens of them are already drawn. */
export function tree(beams, depth = 0) {
  const branches = Map.groupBy(beams, (beam) => beam.tokens[depth]?.label ?? beam);
  return element("ul", {}, ...[...branches.values()].map((group) => branch(group, depth)));
}

function branch(beams, depth) {
  const [{ tokens, score, rank }] = beams;
  let end = depth;
  while (end < tokens.length && beams.every((beam) => beam.tokens[end]?.label === tokens[end].label)) end += 1;
  const shared = tokens.slice(depth, end).map((token) => tokenElement(token, token.text.replaceAll("\n", "↵")));
  const rest =
    beams.length > 1
      ? tree(beams, end)
      : element("span", { className: rank ? "score" : "score best" }, `#${rank + 1} ${score?.toFixed(3) ?? ""}`);
  return element("li", {}, element("span", { className: "node" }, ...shared), rest);
}
