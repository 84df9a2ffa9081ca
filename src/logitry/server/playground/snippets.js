// The official client has keywords for these, and takes the rest in extra_body.
const OPENAI_FIELDS = new Set(
  `model messages prompt max_tokens temperature top_p n seed stop logit_bias logprobs top_logprobs frequency_penalty
   presence_penalty`.split(/\s+/),
);

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function literal(value) {
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (value === null) return "None";
  if (typeof value !== "object" || JSON.isRawJSON?.(value)) return JSON.stringify(value);
  return `{${Object.entries(value).map((entry) => entry.map(literal).join(": ")).join(", ")}}`;
}

// Neither snippet holds the key itself, so both are safe to pass on.

export function curl({ route, body }, needsKey) {
  const fields = Object.entries(body).map(([name, value]) => `    "${name}": ${JSON.stringify(value)}`);
  return [
    `curl ${quoted(new URL(route, location).href)}`,
    ...(needsKey ? ['-H "Authorization: Bearer $LOGITRY_API_KEY"'] : []),
    "-H 'Content-Type: application/json'",
    `-d ${quoted(`{\n${fields.join(",\n")}\n  }`)}`,
  ].join(" \\\n  ");
}

export function python({ body }, needsKey) {
  const key = needsKey ? 'os.environ["LOGITRY_API_KEY"]' : '"none"';
  return [
    ...(needsKey ? ["import os", ""] : []),
    "from openai import OpenAI",
    "",
    `client = OpenAI(base_url=${literal(new URL("v1", location).href)}, api_key=${key})`,
    ...(body.candidates ? ranking(body) : generation(body)),
  ].join("\n");
}

const ranking = (body) => [
  `reply = client.post("/rank", cast_to=object, body=${literal(body)})`,
  'for ranked in reply["data"][0]:',
  '    print(ranked["text"], ranked["probability"])',
];

function generation(body) {
  const { known = [], extra } = Object.groupBy(Object.entries(body), ([name]) =>
    OPENAI_FIELDS.has(name) ? "known" : "extra",
  );
  const keywords = extra ? [...known, ["extra_body", Object.fromEntries(extra)]] : known;
  return [
    `reply = client.${body.messages ? "chat." : ""}completions.create(`,
    ...keywords.map(([name, value]) => `    ${name}=${literal(value)},`),
    ")",
    "for choice in reply.choices:",
    `    print(choice.${body.messages ? "message.content" : "text"})`,
  ];
}
