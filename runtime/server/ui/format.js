// How values are formatted for display.

/** A longer text is cut off, with a button that shows the rest. */
const MAX_BLOCK_LENGTH = 20000;
/** An object with more properties is shown as JSON. */
const MAX_LISTED_PROPERTIES = 40;
/** A longer string gets a block of its own. */
const MAX_INLINE_TEXT_LENGTH = 600;
/** Longer JSON gets a block of its own. */
const MAX_INLINE_JSON_LENGTH = 60;

/**
 * Builds a coloured label for a status.
 * @type {(status: string) => HTMLElement}
 */
function badge(status) {
  return h("span", { class: `badge ${status}` }, humanize(status));
}

/**
 * Turns a name in snake case into words.
 * @type {(name: string) => string}
 */
function humanize(name) {
  return name.replaceAll("_", " ");
}

/**
 * Builds inline code.
 * @type {(text: string) => HTMLElement}
 */
function code(text) {
  return h("code", {}, text);
}

/**
 * Shows one of the runtime's own messages, with the names in backticks as inline code.
 * @type {(text: string) => Leaf[]}
 */
function withInlineCode(text) {
  return text.split("`").map((piece, index) => (index % 2 === 1 ? code(piece) : piece));
}

/**
 * Returns a count with its noun, such as "1 step" or "2,000 steps".
 * @type {(count: number, noun: string) => string}
 */
function pluralize(count, noun) {
  const suffix = count === 1 ? "" : "s";
  return `${count.toLocaleString("en")} ${noun}${suffix}`;
}

/**
 * Returns the start of a digest, which is enough to tell two apart.
 * @type {(digest: string) => string}
 */
function shortDigest(digest) {
  return digest.slice(0, 12);
}

/**
 * Formats a duration in the units that suit its length.
 * @type {(milliseconds: number) => string}
 */
function formatDuration(milliseconds) {
  const seconds = Math.max(0, milliseconds) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds / 60) % 60)} min`;
}

/**
 * Returns when some work ended, or the current time if it has not.
 * @type {(work: {ended_at: string | null}) => number}
 */
function endTime({ ended_at }) {
  return ended_at ? Date.parse(ended_at) : Date.now();
}

/**
 * Shows how long some work took. If it has not ended, `updateClocks` keeps the figure current.
 * @type {(work: {started_at: string, ended_at: string | null}) => HTMLElement}
 */
function elapsed(work) {
  const milliseconds = endTime(work) - Date.parse(work.started_at);
  const runningSince = work.ended_at ? null : work.started_at;
  return h("span", { "data-since": runningSince }, formatDuration(milliseconds));
}

/**
 * Updates the elapsed time of all work that is still running.
 * @type {() => void}
 */
function updateClocks() {
  for (const clock of document.querySelectorAll("[data-since]")) {
    const startedAt = Date.parse(clock.getAttribute("data-since") ?? "");
    clock.textContent = formatDuration(Date.now() - startedAt);
  }
}

/**
 * Shows a time in the user's locale.
 * @type {(time: string) => HTMLElement}
 */
function timestamp(time) {
  const text = new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  return h("time", { datetime: time, title: time }, text);
}

/**
 * Formats a cost. Neither an unknown cost nor a small one may look like zero.
 * @type {(usage: Usage) => string}
 */
function formatCost({ cost_usd }) {
  if (cost_usd === null) return "no price";
  if (cost_usd === 0) return "$0";

  const digits = cost_usd < 0.001 ? 6 : 4;
  return `$${cost_usd.toFixed(digits)}`;
}

/**
 * Formats the model calls, tokens and cost, or returns null if no model was called.
 * @type {(usage: Usage) => string | null}
 */
function formatUsage(usage) {
  if (usage.model_calls === 0) return null;

  const calls = pluralize(usage.model_calls, "model call");
  const input = pluralize(usage.input_tokens, "token");
  const output = usage.output_tokens.toLocaleString("en");
  return `${calls} · ${input} in, ${output} out · ${formatCost(usage)}`;
}

/**
 * Spells out the characters that are invisible, or that reorder others.
 * @type {(text: string) => string}
 */
function escapeInvisible(text) {
  const invisible = /(?![\n\r\t\u200c\u200d])[\p{Cc}\p{Cf}\u2028\u2029]/gu;
  return text.replace(invisible, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/**
 * Shows preformatted text. A very long text is cut off until the user asks for all of it.
 * @type {(text: string) => HTMLElement}
 */
function textBlock(text) {
  const block = h("pre", { tabindex: 0 }, escapeInvisible(text.slice(0, MAX_BLOCK_LENGTH)));
  if (text.length > MAX_BLOCK_LENGTH) {
    const label = `Show all ${pluralize(text.length, "character")}`;
    const showAll = actionButton(label, async () => fill(block, escapeInvisible(text)));
    block.append("\n", showAll);
  }
  return block;
}

/**
 * Shows a value as indented JSON.
 * @type {(value: unknown) => HTMLElement}
 */
function jsonBlock(value) {
  return textBlock(JSON.stringify(value, null, 2));
}

/**
 * Shows an object with a line for each property, and any other value as JSON.
 * @type {(value: unknown) => HTMLElement}
 */
function valueView(value) {
  const isPlainObject = value !== null && Object.getPrototypeOf(value) === Object.prototype;
  if (!isPlainObject) return jsonBlock(value);

  const entries = Object.entries(/** @type {object} */ (value));
  if (entries.length === 0 || entries.length > MAX_LISTED_PROPERTIES) return jsonBlock(value);

  return definitionList(
    entries.map(([name, property]) => [escapeInvisible(name), propertyView(property)]),
  );
}

/**
 * Shows the value of one property. Text is shown as it reads, without quotes.
 * @type {(value: unknown) => HTMLElement}
 */
function propertyView(value) {
  if (typeof value === "string" && value !== "") {
    if (value.length > MAX_INLINE_TEXT_LENGTH) return textBlock(value);
    return h("span", { class: "text" }, escapeInvisible(value));
  }

  const json = JSON.stringify(value);
  if (json.length > MAX_INLINE_JSON_LENGTH) return jsonBlock(value);
  return code(escapeInvisible(json));
}

/**
 * Shows why something failed, or returns null if it did not.
 * @type {(error: Failure | null | undefined) => HTMLElement | null}
 */
function failureView(error) {
  if (!error) return null;

  const location = error.step ? ` in ${error.step}` : "";
  const title = h("strong", {}, `${humanize(error.kind)}${location}: `);
  return h("p", { class: "notice failed" }, title, escapeInvisible(error.message));
}

/**
 * Links to a version of a skill. A built-in skill has no page, and so gets no link.
 * @type {(skill: {id: string, version: string}) => HTMLElement}
 */
function skillLink({ id, version }) {
  const name = code(`${id}@${version}`);
  if (id.startsWith("stipule.")) return name;
  return h("a", { href: url`#/skills/${id}?version=${version}` }, name);
}
