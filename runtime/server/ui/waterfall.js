// Where a run's time went.

const MOST_BARS = 300;

/** @type {(spans: Span[], select: (step: string) => void) => HTMLElement} */
function waterfallView(spans, select) {
  const start = Date.parse(spans[0]?.started_at);
  const endOf = (/** @type {Span} */ span) =>
    span.ended_at ? Date.parse(span.ended_at) : Date.now();
  const whole = spans.reduce((longest, span) => Math.max(longest, endOf(span) - start), 1);
  const children = Map.groupBy(spans, ({ parent }) => parent);
  /** @type {HTMLElement[]} */
  const rows = [];
  const add = (/** @type {Span} */ span, /** @type {number} */ depth) => {
    if (rows.length === MOST_BARS) return;
    const from = Date.parse(span.started_at);
    const style = `left: ${((from - start) / whole) * 99.5}%; width: ${((endOf(span) - from) / whole) * 99.5}%`;
    const attributes = {
      type: "button",
      class: `${span.kind} ${span.status}`,
      "data-key": `span ${span.id}`,
      title: span.status,
    };
    const name = h("span", { style: `padding-left: ${depth * 14}px` }, spanName(span));
    const track = h("span", { class: "track" }, h("i", { style }));
    rows.push(
      h("button", { ...attributes, onclick: () => select(span.step) }, name, track, elapsed(span)),
    );
    children.get(span.id)?.forEach((child) => add(child, depth + 1));
  };
  children.get(null)?.forEach((root) => add(root, 0));
  const more = spans.length > rows.length && [
    `The first ${MOST_BARS} of ${counted(spans.length, "span")}. `,
    code("stipule runs trace"),
    " shows the slowest.",
  ];
  return h("div", { class: "waterfall" }, rows, more && h("p", { class: "muted" }, more));
}

/** @param {Span} span */
function spanName(span) {
  if (span.kind === "turn") return `model ${span.model?.requested}${span.cached ? ", cached" : ""}`;
  if (span.kind === "call") return `call ${span.capability}`;
  if (span.kind === "wait") return span.reason === "approval" ? "waiting for approval" : "in doubt";
  return span.name ?? span.step;
}
