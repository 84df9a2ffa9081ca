// All that the page knows is works. A work is plain data, which is saved whole and from which the page is drawn:
//
//   work  {kind, model, controls: {name: as typed}, turns}
//   turn  {role, text, images, candidates, questions, recording, runs, shown}    a chat has several, and other kinds one
//   run   {request, asked, ...what came back}    it belongs to its turn, and joins it only once something has come

export const KINDS = {
  chat: { title: "Chat", ability: "chat" },
  prompt: { title: "Prompt", ability: "complete" },
  rank: { title: "Rank", ability: "rank" },
  decide: { title: "Decide", ability: "decide" },
  speech: { title: "Speech", ability: "transcribe" },
};
const COLOURED_RUNS = 20; // of a turn

export const can = (model, kind) => model?.abilities.includes(KINDS[kind].ability);
export const seesImages = (model, kind) => ["chat", "decide"].includes(kind) && model?.input_modalities?.includes("image");

export const newQuestion = () => ({ type: "predicate", instructions: "", options: "" });

export const newTurn = (given) => ({
  ...{ role: "user", text: "", images: [], candidates: "", questions: [newQuestion()], recording: null },
  ...{ runs: [], shown: 0 },
  ...structuredClone(given),
});

export const isFilled = (turn) => Boolean(turn.text.trim() || turn.images.length);
export const shownRun = (turn) => turn.runs[turn.shown];

/** What a turn asks, without its files' bytes. */
export function asked({ text, images, candidates, questions, recording }) {
  const files = [...images, recording].map((file) => file?.id);
  return { text, rest: JSON.stringify([files, candidates, questions]) };
}

/** Whether the turn has been edited since the run that it shows. */
export function isOutdated(turn) {
  const [then, now] = [shownRun(turn)?.asked, asked(turn)];
  return Boolean(then) && (then.text !== now.text || then.rest !== now.rest);
}

/** An old run keeps its texts and its request, but not its tokens' alternatives, which would make every save slow. */
export function addRun(turn, run) {
  turn.shown = turn.runs.push(run) - 1;
  const old = turn.runs.at(-1 - COLOURED_RUNS) ?? {};
  for (const output of old.outputs ?? []) output.tokens = [];
  delete old.promptTokens;
}

/** The turns before `last` whose answers count. An assistant's message that follows takes an answer's place. */
function answeredBefore(work, last) {
  const filled = work.turns.filter(isFilled);
  return filled.slice(0, filled.indexOf(last)).filter((turn, place) => shownRun(turn) && filled[place + 1].role !== "assistant");
}

/** What Run answers: each question that has been edited since its answer, and then the last. */
export function dueTurns(work) {
  if (work.kind !== "chat") return work.turns;
  const last = work.turns.findLast(isFilled);
  if (!last) throw new Error("Type a message first.");
  return [...answeredBefore(work, last).filter(isOutdated), last];
}

/** The conversation up to `last`, as {role, text, images}. The run of an assistant's message continues it. */
export function conversation(work, last) {
  const answered = answeredBefore(work, last);
  return work.turns.slice(0, work.turns.indexOf(last) + 1).filter(isFilled).flatMap((turn) => {
    if (!answered.includes(turn)) return [turn];
    const { text } = shownRun(turn).outputs[shownRun(turn).chosen];
    return turn.role === "assistant" ? [{ ...turn, text: turn.text + text }] : [turn, { role: "assistant", text, images: [] }];
  });
}
