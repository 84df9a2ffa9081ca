// All that the user has typed but the key. It outlasts a reload, and an example can be taken back.
import { readWords, setWords } from "./bias.js";
import { setControls, typedControls } from "./controls.js";
import { byId } from "./dom.js";
import { addMessage, readMessages } from "./messages.js";

const STORE = `logitry ${location.pathname}`;
const modes = byId("form").elements.mode;
let example = ""; // as it was shown, to tell whether it has been changed since
let replaced = null;

export const mode = () => modes.value;
export const isUntouched = () => JSON.stringify(read()) === example;

const read = () => ({
  mode: mode(),
  messages: readMessages(),
  prompt: byId("prompt").value,
  candidates: byId("candidates").value,
  controls: typedControls(),
  words: readWords(),
});

function show(work, changed) {
  modes.value = work.mode;
  byId("prompt").value = work.prompt;
  byId("candidates").value = work.candidates;
  setControls(work.controls);
  byId("messages").replaceChildren();
  for (const { role, content } of work.messages) addMessage(role, content, changed);
  setWords(work.words, changed);
}

export function showExample(work, changed) {
  if (example && !isUntouched()) replaced = read();
  show(work, changed);
  example = JSON.stringify(read());
  changed();
}

export function undo(changed) {
  show(replaced, changed);
  replaced = null;
  changed();
}

export function save() {
  byId("undo").hidden = !replaced;
  try {
    localStorage.setItem(STORE, JSON.stringify({ work: read(), example, replaced }));
    byId("unsaved").hidden = true;
  } catch {
    byId("unsaved").hidden = false;
  }
}

/** False if nothing usable was saved. */
export function restore(changed) {
  try {
    const saved = JSON.parse(localStorage.getItem(STORE));
    show(saved.work, changed);
    ({ example, replaced } = saved);
    return true;
  } catch {
    return false;
  }
}
