// The waterfall, which shows where a run's time went.

const MAX_BARS = 300;
const INDENT_PX = 14;
/** Bars use a little less than the whole track, so that one at the very end still fits. */
const TRACK_PERCENT = 99.5;

/** @typedef {{span: Span, depth: number}} WaterfallRow */

/**
 * Draws a bar for each span. Pressing a bar selects its step.
 * @type {(spans: Span[], select: (step: string) => void) => HTMLElement}
 */
function waterfallView(spans, select) {
  const start = Date.parse(spans[0]?.started_at);
  let length = 1;
  for (const span of spans) {
    length = Math.max(length, endTime(span) - start);
  }

  const bars = waterfallRows(spans).map((row) => waterfallBar(row, { start, length }, select));
  const waterfall = h("div", { class: "waterfall" }, bars);

  if (spans.length > bars.length) {
    const note = [
      `The first ${MAX_BARS} of ${pluralize(spans.length, "span")}. `,
      code("stipule runs trace"),
      " shows the slowest.",
    ];
    waterfall.append(h("p", { class: "muted" }, note));
  }
  return waterfall;
}

/**
 * Lists the first spans depth first, so that each is followed by its children.
 * @type {(spans: Span[]) => WaterfallRow[]}
 */
function waterfallRows(spans) {
  const childrenByParent = Map.groupBy(spans, (span) => span.parent);
  /** @type {WaterfallRow[]} */
  const rows = [];

  /**
   * Adds a row for each descendant of a span, until there are enough rows.
   * @type {(parent: number | null, depth: number) => void}
   */
  function addChildren(parent, depth) {
    for (const span of childrenByParent.get(parent) ?? []) {
      if (rows.length === MAX_BARS) return;
      rows.push({ span, depth });
      addChildren(span.id, depth + 1);
    }
  }

  addChildren(null, 0);
  return rows;
}

/**
 * Builds one row: the span's name, its bar and its duration.
 * @param {WaterfallRow} row
 * @param {{start: number, length: number}} axis The time that the whole track covers.
 * @param {(step: string) => void} select
 * @returns {HTMLElement}
 */
function waterfallBar({ span, depth }, axis, select) {
  const startedAt = Date.parse(span.started_at);
  const left = ((startedAt - axis.start) / axis.length) * TRACK_PERCENT;
  const width = ((endTime(span) - startedAt) / axis.length) * TRACK_PERCENT;

  return h(
    "button",
    {
      type: "button",
      class: `${span.kind} ${span.status}`,
      "data-key": `span ${span.id}`,
      title: span.status,
      onclick: () => select(span.step),
    },
    h("span", { style: `padding-left: ${depth * INDENT_PX}px` }, spanName(span)),
    h("span", { class: "track" }, h("i", { style: `left: ${left}%; width: ${width}%` })),
    elapsed(span),
  );
}

/**
 * The label of a wait's span, by the kind of the wait.
 * @type {Record<string, string>}
 */
const WAIT_NAMES = {
  approval: "waiting for approval",
  in_doubt: "in doubt",
  event: "waiting for an event",
  timer: "sleeping",
};

/**
 * Returns the label of a span.
 * @type {(span: Span) => string}
 */
function spanName(span) {
  switch (span.kind) {
    case "turn":
      return `model ${span.model?.requested}${span.cached ? ", cached" : ""}`;
    case "call":
      return `call ${span.capability}`;
    case "wait":
      return WAIT_NAMES[span.reason ?? ""] ?? "waiting";
    default:
      return span.name ?? span.step;
  }
}
