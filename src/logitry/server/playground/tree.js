import { button, byId, element } from "./dom.js";
import { tokenElement } from "./tokens.js";

const UNFOLDED = 5; // of the best beams, at first

/** The returned beams, with each shared beginning drawn once. Gives the function that lights up one's path. */
export function drawTree(all) {
  const shown = new Set(all.slice(0, UNFOLDED));
  let lit = null;

  const draw = () => byId("tree").replaceChildren(branches(all, 0));

  function light(rank) {
    shown.add((lit = all[rank]));
    draw();
    byId("tree").querySelector(".lit > .score").focus();
  }

  /** `depth` tokens of these beams are already drawn. */
  function branches(beams, depth) {
    const groups = [...Map.groupBy(beams, (beam) => beam.tokens[depth]?.label ?? beam).values()];
    const { open = [], folded } = Object.groupBy(groups, (group) => (group.some((beam) => shown.has(beam)) ? "open" : "folded"));
    return element("ul", {}, ...open.map((group) => branch(group, depth)), ...(folded ? [fold(folded)] : []));
  }

  function fold(groups) {
    const unfold = () => {
      for (const [best] of groups) shown.add(best);
      draw();
      byId("tree").focus({ preventScroll: true });
    };
    return element("li", {}, button(`${groups.flat().length} more`, unfold, { className: "small fold" }));
  }

  function branch(beams, depth) {
    const [{ tokens, score, rank }] = beams;
    let end = depth;
    while (end < tokens.length && beams.every((beam) => beam.tokens[end]?.label === tokens[end].label)) end += 1;
    const shared = tokens.slice(depth, end).map((token) => tokenElement(token, token.text.replaceAll("\n", "↵")));
    const label = `#${rank + 1} ${score?.toFixed(3) ?? ""}`;
    const rest = beams.length > 1 ? branches(beams, end) : button(label, () => light(rank), { className: rank ? "score" : "score best" });
    const node = element("span", { className: "node" }, ...shared);
    return element("li", { className: beams.includes(lit) ? "lit" : "" }, node, rest);
  }

  draw();
  return light;
}
