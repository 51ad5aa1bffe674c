// How values read.

const LONGEST_SHOWN = 20000;

/** @param {string} status */
function badge(status) {
  return h("span", { class: `badge ${status}` }, words(status));
}

/** @param {string} name */
function words(name) {
  return name.replaceAll("_", " ");
}

/** @param {string} text */
function code(text) {
  return h("code", {}, text);
}

/** For the runtime's own messages, which have names in backticks. @param {string} text */
function withCode(text) {
  return text.split("`").map((piece, index) => (index % 2 === 1 ? code(piece) : piece));
}

/** @type {(count: number, noun: string) => string} */
function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} milliseconds */
function duration(milliseconds) {
  const seconds = Math.max(0, milliseconds) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds / 60) % 60)} min`;
}

/** It goes on counting while the work has no end. @param {{started_at: string, ended_at: string | null}} work */
function elapsed({ started_at, ended_at }) {
  const milliseconds = (ended_at ? Date.parse(ended_at) : Date.now()) - Date.parse(started_at);
  return h("span", { "data-since": !ended_at && started_at }, duration(milliseconds));
}

function tickClocks() {
  for (const clock of document.querySelectorAll("[data-since]")) {
    clock.textContent = duration(Date.now() - Date.parse(clock.getAttribute("data-since") ?? ""));
  }
}

/** @param {string} time */
function moment(time) {
  const date = new Date(time);
  return h(
    "time",
    { datetime: time, title: time },
    date.toLocaleString([], { dateStyle: "medium", timeStyle: "medium" }),
  );
}

/** An unknown cost must not read as none, nor a small one. @param {Usage} usage */
function cost({ cost_usd }) {
  if (cost_usd === null) return "no price";
  return `$${cost_usd.toFixed(cost_usd === 0 ? 0 : cost_usd < 0.001 ? 6 : 4)}`;
}

/** @param {Usage} usage */
function spending(usage) {
  const tokens = `${counted(usage.input_tokens, "token")} in, ${usage.output_tokens.toLocaleString("en")} out`;
  return (
    usage.model_calls > 0 &&
    `${counted(usage.model_calls, "model call")} · ${tokens} · ${cost(usage)}`
  );
}

/** Characters that are invisible, or that reorder others, are spelled out. @param {string} text */
function visible(text) {
  const hidden = /(?![\n\r\t\u200c\u200d])[\p{Cc}\p{Cf}\u2028\u2029]/gu;
  return text.replace(hidden, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/** @param {string} text */
function block(text) {
  const shown = h("pre", { tabindex: 0 }, visible(text.slice(0, LONGEST_SHOWN)));
  const rest = `Show all ${counted(text.length, "character")}`;
  if (text.length > LONGEST_SHOWN)
    shown.append(
      "\n",
      action(rest, async () => fill(shown, visible(text))),
    );
  return shown;
}

/** @param {unknown} value */
function jsonBlock(value) {
  return block(JSON.stringify(value, null, 2));
}

/** An object as a line for each property, with text as it reads. @param {unknown} value */
function valueView(value) {
  if (value === null || Object.getPrototypeOf(value) !== Object.prototype) return jsonBlock(value);
  const entries = Object.entries(/** @type {object} */ (value));
  if (entries.length === 0 || entries.length > 40) return jsonBlock(value);
  const shown = (/** @type {unknown} */ it) => {
    if (typeof it === "string" && it !== "")
      return it.length > 600 ? block(it) : h("span", { class: "text" }, visible(it));
    return JSON.stringify(it).length > 60 ? jsonBlock(it) : code(visible(JSON.stringify(it)));
  };
  return facts(entries.map(([name, it]) => [visible(name), shown(it)]));
}

/** @param {Failure | null} error */
function failure(error) {
  const place = error?.step ? ` in ${error.step}` : "";
  return (
    error &&
    h(
      "p",
      { class: "notice failed" },
      h("strong", {}, `${words(error.kind)}${place}: `),
      visible(error.message),
    )
  );
}

/** @param {{id: string, version: string}} skill */
function skillLink({ id, version }) {
  const name = code(`${id}@${version}`);
  return id.startsWith("stipule.")
    ? name
    : h("a", { href: at`#/skills/${id}?version=${version}` }, name);
}
