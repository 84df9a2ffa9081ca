import { byId, element } from "./dom.js";

const input = (properties) => element("input", properties);
const lines = (text) => text.split("\n").filter(Boolean);

// A kind of control makes its field from a hint, and reads the field's text, which is not empty.
const number = { make: (placeholder) => input({ inputMode: "decimal", placeholder }), read: numeric };
const text = { make: (placeholder) => input({ placeholder, className: "wide" }), read: (value) => value };
const block = { ...text, make: (placeholder) => element("textarea", { placeholder, rows: 2, className: "wide" }) };
const list = { ...block, read: (value) => lines(value).map((line) => line.replaceAll("\\n", "\n")) };
const ids = { ...text, read: (value) => value.split(/[\s,]+/).filter(Boolean).map(numeric) };
const json = { ...block, read: parsed };
const choice = {
  make: ([usual, ...others]) => element("select", {}, new Option(usual, ""), ...others.map((each) => new Option(each))),
  read: (value) => ({ true: true, false: false })[value] ?? value,
};

/** What is not a number goes as it was typed, and the server names the fault. */
function numeric(value) {
  return value.trim() && Number.isFinite(Number(value)) ? Number(value) : value;
}

function parsed(value) {
  try {
    return JSON.parse(value);
  } catch {
    return value;
  }
}

const GROUPS = {
  Drawing: {
    temperature: [number, "1"],
    top_p: [number, "1"],
    top_k: [number, "off"],
    min_p: [number, "off"],
    seed: [number, "random"],
  },
  "Several outputs": {
    beam_width: [number, "off"],
    n: [number, "1, or the width"],
    best_of: [number, "off"],
    length_penalty: [number, "1"],
    early_stopping: [choice, ["false", "true", "never"]],
  },
  Input: {
    decoder_prompt: [text, "A language tag, or a beginning"],
    truncate_prompt_tokens: [number, "off"],
  },
  Length: {
    max_tokens: [number, "default"],
    min_tokens: [number, "0"],
    stop: [list, "One a line; \\n is a line break"],
    stop_token_ids: [ids, "2, 198"],
    ignore_eos: [choice, ["false", "true"]],
    include_stop_str_in_output: [choice, ["false", "true"]],
    skip_special_tokens: [choice, ["true", "false"]],
  },
  Constraint: {
    guided_regex: [text, "(yes|no)"],
    guided_choice: [list, "One a line"],
    guided_json: [block, '{"type": "object"}'],
    disable_additional_properties: [choice, ["false", "true"]],
    guided_whitespace_pattern: [text, "As json.dumps lays it out"],
    guided_grammar: [block, "GBNF or Lark"],
    guided_catalog: [text, "A name given to --catalog"],
    catalog_filter: [json, '{"tags": [], "exclude_ids": []}'],
  },
  Shaping: {
    repetition_penalty: [number, "1"],
    frequency_penalty: [number, "0"],
    presence_penalty: [number, "0"],
    no_repeat_ngram_size: [number, "off"],
    encoder_no_repeat_ngram_size: [number, "off"],
    bad_words: [list, "One a line"],
    allowed_token_ids: [ids, "All"],
  },
  Reporting: { logprobs: [number, "off"], prompt_logprobs: [number, "off"] },
};
const CONTROLS = Object.entries(Object.assign({}, ...Object.values(GROUPS)));

export function buildControls() {
  const groups = Object.entries(GROUPS).map(([title, controls]) => {
    const fields = Object.entries(controls).map(([name, [kind, hint]]) =>
      element("label", {}, name, Object.assign(kind.make(hint), { id: name, spellcheck: false })),
    );
    return element("details", {}, element("summary", {}, title), element("div", { className: "fields" }, ...fields));
  });
  byId("controls").append(...groups);
}

/** Sets every control, and opens just the groups that have one of `shown`. */
export function setControls(values, shown) {
  for (const [name] of CONTROLS) {
    byId(name).value = values[name] ?? "";
    byId(name).closest("details").open = false;
  }
  for (const name of shown) byId(name).closest("details").open = true;
}

export function readControls() {
  const given = CONTROLS.filter(([name]) => byId(name).value !== "");
  const values = Object.fromEntries(given.map(([name, [kind]]) => [name, kind.read(byId(name).value)]));
  return values.beam_width ? { ...values, n: values.n ?? values.beam_width } : values;
}
